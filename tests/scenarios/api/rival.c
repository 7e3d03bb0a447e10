#include "rival.h"

#include <sys/socket.h>

#include "backends.h"
#include "controls.h"

static void serve(int socket)
{
    int code = CUPTIE_OK;
    set_up();
    cuptie_control_t control = CREATED(backend->warps);
    while (write(socket, &code, sizeof code) > 0 && read(socket, &code, 1) > 0) {
        if ((code = cuptie_control_start(control)) == CUPTIE_OK) {
            launch_warps(80);
            gpu_synchronize();
            CHECK_EQUAL(value(control), 80);
        }
    }
    OK(cuptie_shutdown());
}

static int answer(struct rival rival)
{
    int code;
    CHECK_EQUAL(read(rival.socket, &code, sizeof code), sizeof code);
    return code;
}

struct rival new_rival(void)
{
    struct rival rival;
    rival.process = fork_peer(serve, &rival.socket);
    OK(answer(rival));
    return rival;
}

int rival_start(struct rival rival)
{
    CHECK_EQUAL(write(rival.socket, "", 1), 1);
    return answer(rival);
}

void rival_finish(struct rival rival)
{
    close(rival.socket);
    await_child(rival.process);
}
