// The simulated libcuda: events that mark a context's work, and host functions.

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "driver.h"

using namespace sim;

struct CUevent_st {
    Context *context;
    Context::Waiter awaited[std::extent_v<decltype(Context::waiters)>];
};

static CUresult state_of(const CUevent_st &event)
{
    if (CUresult state = state_of(event.context))
        return state;
    std::lock_guard<std::mutex> held(event.context->lock);
    event.context->is_busy_locked();
    for (size_t index = 0; index < std::size(event.awaited); index++) {
        Context::Waiter now = event.context->waiters[index], then = event.awaited[index];
        if (now.flag && now.flag == then.flag && now.deadline == then.deadline)
            return CUDA_ERROR_NOT_READY;
    }
    return event.context->is_faulted ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned)
{
    ENTER();
    REQUIRE_LIVE(current());
    *event = new CUevent_st{current(), {}};
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    delete event;
    return CUDA_SUCCESS;
}

CUresult cuCtxRecordEvent(CUcontext, CUevent event)
{
    ENTER();
    TRACED(cuCtxRecordEvent, event) {
        if (break_captures(event->context))
            return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        std::lock_guard<std::mutex> held(event->context->lock);
        // The real one blocks, with a lock that launches need.
        if (event->context->waits_for_value_locked())
            crash("a context's work was marked while one of its streams waited for a value");
        std::copy_n(event->context->waiters, std::size(event->awaited), event->awaited);
        return CUDA_SUCCESS;
    });
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    ENTER();
    if (stream == CU_STREAM_PER_THREAD || !event->context->has_copied)
        device(event->context->device)->load(*event->context);
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    ENTER();
    return state_of(*event);
}

CUresult cuEventSynchronize(CUevent event)
{
    ENTER();
    TRACED(cuEventSynchronize, event) {
        CUresult state;
        while ((state = state_of(*event)) == CUDA_ERROR_NOT_READY)
            usleep(100);
        return state;
    });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    static thread_local CUstreamCaptureMode own;
    std::swap(own, *mode);
    return CUDA_SUCCESS;
}

// The context is busy until the function returns, and CUDA refuses all of its calls.
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data)
{
    ENTER();
    TRACED(cuLaunchHostFunc, stream) {
        static std::atomic<int> flags[64], used;
        auto *has_returned = &flags[used++ % 64];
        std::lock_guard<std::mutex> held(current()->lock);
        *has_returned = 0;
        keep_busy_until(*current(), has_returned, 3600'000'000'000);
        std::thread([=] {
            is_in_host_function = true;
            function(data);
            *has_returned = 1;
        }).detach();
        return CUDA_SUCCESS;
    });
}
