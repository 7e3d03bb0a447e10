/* Lists GPU events through PAPI, and finds out which of some fit one set. With CUPTIE_CHIP=GH100
 * it needs no GPU. */
#include <papi.h>
#include <stdio.h>
#include <stdlib.h>

enum { SHOWN = 3 };

static const char *const WANTED[] = {
    "cuda:::sm__warps_launched.sum",
    "cuda:::dram__bytes_read:stat=sum",
    "cuda:::sm__warps_active.avg.pct_of_peak_sustained_active:scale=1000",
    "cuda:::smsp__sass_thread_inst_executed_op_ffma_pred_on.sum",
    "cuda:::sm__throughput",
};

static int list(int component)
{
    int code = PAPI_NATIVE_MASK, count = 0;
    for (int step = PAPI_ENUM_FIRST; PAPI_enum_cmp_event(&code, step, component) == PAPI_OK;
         step = PAPI_ENUM_EVENTS) {
        PAPI_event_info_t info;
        if (count++ < SHOWN && PAPI_get_event_info(code, &info) == PAPI_OK)
            printf("%s\n    %s\n", info.symbol, info.long_descr);
    }
    return count;
}

int main(void)
{
    int set = PAPI_NULL;
    if (PAPI_library_init(PAPI_VER_CURRENT) != PAPI_VER_CURRENT || PAPI_create_eventset(&set) != PAPI_OK)
        return EXIT_FAILURE;
    int component = PAPI_get_component_index("cuda");
    int count = list(component);
    if (count == 0) {
        const PAPI_component_info_t *info = PAPI_get_component_info(component);
        fprintf(stderr, "No events: %s\n", info ? info->disabled_reason : "PAPI has no cuda component");
        return EXIT_FAILURE;
    }
    printf("... %d events in all\n\nAdding to one set:\n", count);
    for (size_t i = 0; i < sizeof WANTED / sizeof *WANTED; i++) {
        int code = PAPI_add_named_event(set, WANTED[i]);
        printf("%-70s %s\n", WANTED[i], code == PAPI_OK ? "fits" : PAPI_strerror(code));
    }
    PAPI_shutdown();
    return EXIT_SUCCESS;
}
