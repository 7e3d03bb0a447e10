#include "newcomer.h"

#include <poll.h>
#include <sys/socket.h>

#include "scenario.h"

static int is_readable(int socket, int milliseconds)
{
    return poll(&(struct pollfd){socket, POLLIN, 0}, 1, milliseconds) > 0;
}

static void work(int socket)
{
    char byte;
    if (read(socket, &byte, 1) != 1)
        return;
    gpu_select(0);
    for (int kernels = 0; !is_readable(socket, kernels > 0); kernels++) {
        launch_warps(8000);
        gpu_synchronize();
        CHECK(kernels > 0 || write(socket, "", 1) == 1);
    }
}

struct newcomer new_newcomer(void)
{
    struct newcomer newcomer;
    newcomer.process = fork_peer(work, &newcomer.socket);
    return newcomer;
}

void newcomer_arrives(struct newcomer newcomer)
{
    CHECK_EQUAL(write(newcomer.socket, "", 1), 1);
}

int has_worked(struct newcomer newcomer)
{
    return is_readable(newcomer.socket, 0);
}

void await_work(struct newcomer newcomer)
{
    CHECK(is_readable(newcomer.socket, 60000));
}

void dismiss(struct newcomer newcomer)
{
    OK(shutdown(newcomer.socket, SHUT_WR));
    await_child(newcomer.process);
}

void require_auto(void)
{
    const char *named = getenv("CUPTIE_BACKEND");
    if (named && *named && strcmp(named, "auto") != 0)
        skip("CUPTIE_BACKEND names a backend");
}

void log_set_ups(void)
{
    require_auto();
    setenv("CUPTIE_LOG", "debug", 1);
}
