/* A stand-in for TAU, Score-P or PyTorch as CUPTI's subscriber. */
#define _GNU_SOURCE
#include <cupti.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>

#include "scenario.h"

static CUpti_SubscriberHandle subscriber;
static void (*hook)(const char *function);
static atomic_int launches;

void load_cupti_first(void)
{
    const char *folders[] = {getenv("PAPI_CUDA_CUPTI"), "/usr/local/cuda/lib64", "/usr/local/cuda/extras/CUPTI/lib64"};
    for (size_t index = 0; index < sizeof folders / sizeof *folders; index++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/libcupti.so.13", folders[index] ? folders[index] : ".");
        if (dlopen(path, RTLD_NOW))
            return;
    }
    skip("needs CUPTI 13 in PAPI_CUDA_CUPTI or /usr/local/cuda");
}

static void *loaded_cupti(void)
{
    void *cupti = dlopen("libcupti.so.13", RTLD_NOW | RTLD_NOLOAD);
    if (!cupti)
        cupti = dlopen("libcupti.so.12", RTLD_NOW | RTLD_NOLOAD);
    CHECK(cupti);
    return cupti;
}

void *cupti_symbol(const char *name)
{
    return dlsym(loaded_cupti(), name);
}

/* What dlsym gave before cuptie redirected it. The file's own symbol table still tells. */
static void *original_symbol(const char *name)
{
    struct link_map *library;
    OK(dlinfo(loaded_cupti(), RTLD_DI_LINKMAP, &library));
    int file = open(library->l_name, O_RDONLY);
    size_t size = lseek(file, 0, SEEK_END);
    char *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0), *address = NULL;
    Elf64_Shdr *sections = (void *)(bytes + ((Elf64_Ehdr *)bytes)->e_shoff), *table = sections;
    while (table->sh_type != SHT_DYNSYM)
        table++;
    for (size_t index = 0; index < table->sh_size / sizeof(Elf64_Sym); index++) {
        Elf64_Sym *symbol = (Elf64_Sym *)(bytes + table->sh_offset) + index;
        if (strcmp(bytes + sections[table->sh_link].sh_offset + symbol->st_name, name) == 0)
            address = (char *)library->l_addr + symbol->st_value;
    }
    OK(munmap(bytes, size) || close(file));
    return address;
}

static void callback(void *user, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data)
{
    const CUpti_CallbackData *call = data;
    (void)user, (void)domain;
    launches += id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel && call->callbackSite == CUPTI_API_ENTER;
    if (hook)
        hook(call->functionName);
}

static int enable_callbacks(CUptiResult subscribed, void (*on_call)(const char *function))
{
    if (subscribed != CUPTI_SUCCESS)
        return 0;
    hook = on_call;
    CUpti_CallbackId ids[] = {CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize,
                              CUPTI_DRIVER_TRACE_CBID_cuEventSynchronize};
    for (size_t index = 0; index < sizeof ids / sizeof *ids; index++)
        OK(CUPTI(cuptiEnableCallback)(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, ids[index]));
    return 1;
}

int tracer_subscribe(void (*on_call)(const char *function))
{
    return enable_callbacks(CUPTI(cuptiSubscribe)(&subscriber, callback, NULL), on_call);
}

int tracer_take_slot(void (*on_call)(const char *function))
{
    __typeof__(cuptiSubscribe) *subscribe = original_symbol("cuptiSubscribe");
    return enable_callbacks(subscribe(&subscriber, callback, NULL), on_call);
}

void tracer_watch_all_calls(int is_on)
{
    OK(CUPTI(cuptiEnableDomain)(is_on, subscriber, CUPTI_CB_DOMAIN_DRIVER_API));
}

int tracer_subscribe_beside_others(void (*on_call)(const char *function))
{
    /* As release 13.3 has extended them. */
    struct {
        CUpti_SubscriberParams first;
        uint8_t allows_others, padding[7];
    } params = {.first.structSize = sizeof params, .allows_others = 1};
    return enable_callbacks(CUPTI(cuptiSubscribe_v2)(&subscriber, callback, NULL, &params.first), on_call);
}

void tracer_unsubscribe(void)
{
    OK(CUPTI(cuptiUnsubscribe)(subscriber));
}

int tracer_launches(void)
{
    return launches;
}

int is_slot_free(void)
{
    CUpti_SubscriberHandle own;
    __typeof__(cuptiSubscribe) *subscribe = original_symbol("cuptiSubscribe");
    return subscribe(&own, callback, NULL) == CUPTI_SUCCESS && CUPTI(cuptiUnsubscribe)(own) == CUPTI_SUCCESS;
}

void under_the_tools_lock(const char *function, void (*at_launch)(void))
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static _Thread_local int holds_lock;
    if (holds_lock)
        return;
    pthread_mutex_lock(&lock);
    holds_lock = 1;
    if (strcmp(function, "cuLaunchKernel") == 0)
        at_launch();
    holds_lock = 0;
    pthread_mutex_unlock(&lock);
}
