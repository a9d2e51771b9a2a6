//! Streams, events and the hardware's turns. Times are read from events, which the host's noise cannot move.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::api::{BLOCKING, Handle, LEGACY_STREAM, NON_BLOCKING, PER_THREAD_STREAM};
use crate::bench::{Bench, MIB, Result, expect, expect_in, get, is_ready};

checks![
    a_launch_returns_before_its_kernel_ends,
    events_time_the_kernels_between_them,
    an_event_keeps_the_time_at_which_its_stream_reached_it,
    the_launch_queue_is_deep_but_finite,
    contexts_take_turns_and_an_event_pair_spans_the_others,
    a_long_kernel_is_preempted_for_another_context,
    the_legacy_stream_keeps_order_with_blocking_streams_only,
    the_null_stream_of_a_per_thread_call_is_the_threads_own,
    a_stream_can_wait_for_an_event,
    a_host_function_holds_its_stream,
    a_stream_can_wait_for_a_value,
    host_transfers_overlap_kernels,
    a_blocking_host_transfer_waits_for_its_stream_and_its_data,
    memsets_and_copies_within_a_gpu_take_time_in_their_stream,
];

/// Longer than any delay that the host is likely to suffer between two calls.
const LONG_MS: f32 = 400.0;

fn a_launch_returns_before_its_kernel_ends(bench: &Bench) -> Result {
    bench.burn(0, LONG_MS)?;
    let event = bench.mark(0)?;
    expect(
        !is_ready(bench.cuEventQuery(event))? && !is_ready(bench.cuStreamQuery(0))?,
        "it had ended",
    )?;
    bench.cuStreamSynchronize(0)?;
    bench.cuEventQuery(event)
}

fn events_time_the_kernels_between_them(bench: &Bench) -> Result {
    let ms = bench.time(0, || (0..20).try_for_each(|_| bench.burn(0, 5.0)))?;
    expect_in("the time of 20 kernels of 5 ms", ms, 95.0..140.0)
}

fn an_event_keeps_the_time_at_which_its_stream_reached_it(bench: &Bench) -> Result {
    bench.burn(0, 100.0)?;
    let events = [bench.mark(0)?, bench.mark(0)?];
    bench.cuEventSynchronize(events[0])?;
    std::thread::sleep(Duration::from_millis(100));
    expect_in(
        "the time between neighbours, one read late",
        bench.ms_between(events[0], events[1])?,
        0.0..50.0,
    )
}

fn the_launch_queue_is_deep_but_finite(bench: &Bench) -> Result {
    bench.burn(0, 2.0 * LONG_MS)?;
    let unblocked = bench.mark(0)?;
    let mut launched = 0;
    while launched < 20_000 && !is_ready(bench.cuEventQuery(unblocked))? {
        bench.burn(0, 0.0)?;
        launched += 1;
    }
    expect_in("the number of launches behind a long kernel", launched, 256..20_000)
}

/// Runs a kernel in each of two contexts at once, and returns what each one's events measured.
fn race(first: &Bench, first_ms: f32, second_ms: f32) -> Result<[f32; 2]> {
    let second = Bench::new(first.machine)?;
    let start = |bench: &Bench, ms| -> Result<(Handle, Handle)> {
        bench.cuCtxSetCurrent(bench.context)?;
        let start = bench.mark(0)?;
        bench.burn(0, ms)?;
        Ok((start, bench.mark(0)?))
    };
    let (one, two) = (start(first, first_ms)?, start(&second, second_ms)?);
    Ok([first.ms_between(one.0, one.1)?, second.ms_between(two.0, two.1)?])
}

fn contexts_take_turns_and_an_event_pair_spans_the_others(bench: &Bench) -> Result {
    let spans = race(bench, LONG_MS, LONG_MS)?;
    spans.into_iter().try_for_each(|ms| expect_in("a span, in kernels", ms / LONG_MS, 1.4..2.8))
}

fn a_long_kernel_is_preempted_for_another_context(bench: &Bench) -> Result {
    expect_in("the span of a kernel of 1 ms", race(bench, LONG_MS, 1.0)?[1], ..LONG_MS / 2.0)
}

/// Whether work in `second` waits for earlier work in `first`, once `link` has been called.
fn follows(
    bench: &Bench,
    first: Handle,
    second: Handle,
    link: impl Fn(Handle) -> Result,
) -> Result<bool> {
    bench.burn(first, LONG_MS)?;
    let long = bench.mark(first)?;
    link(long)?;
    bench.burn(second, 0.0)?;
    Ok(bench.ms_between(long, bench.mark(second)?)? >= 0.0)
}

fn the_legacy_stream_keeps_order_with_blocking_streams_only(bench: &Bench) -> Result {
    let (blocking, apart) = (bench.stream(BLOCKING)?, bench.stream(NON_BLOCKING)?);
    let follows = |first, second| follows(bench, first, second, |_| Ok(()));
    expect(follows(blocking, LEGACY_STREAM)?, "it did not wait for a blocking stream")?;
    expect(
        follows(LEGACY_STREAM, PER_THREAD_STREAM)?,
        "the per-thread stream did not wait for it",
    )?;
    expect(!follows(LEGACY_STREAM, apart)?, "a non-blocking stream waited for it")
}

fn the_null_stream_of_a_per_thread_call_is_the_threads_own(bench: &Bench) -> Result {
    bench.burn(PER_THREAD_STREAM, LONG_MS)?;
    let elsewhere = || {
        bench.cuCtxSetCurrent(bench.context).and_then(|()| is_ready(bench.cuStreamQuery_ptsz(0)))
    };
    let idle_elsewhere =
        std::thread::scope(|scope| scope.spawn(elsewhere).join()).unwrap_or(Ok(false))?;
    expect(idle_elsewhere, "another thread's stream was busy")?;
    expect(!is_ready(bench.cuStreamQuery_ptsz(0))?, "this thread's stream was idle")
}

fn a_stream_can_wait_for_an_event(bench: &Bench) -> Result {
    let (first, second) = (bench.stream(NON_BLOCKING)?, bench.stream(NON_BLOCKING)?);
    expect(
        follows(bench, first, second, |event| bench.cuStreamWaitEvent(second, event, 0))?,
        "it ran on",
    )
}

/// Checks that a stream stands still, while another runs, until `release` is called.
fn stands_until(bench: &Bench, held: Handle, release: impl FnOnce(Handle) -> Result) -> Result {
    let (behind, other) = (bench.mark(held)?, bench.stream(NON_BLOCKING)?);
    let ran = bench.burn(other, 50.0).and_then(|()| bench.cuStreamSynchronize(other));
    let early = is_ready(bench.cuEventQuery(behind));
    release(other)?;
    bench.cuEventSynchronize(behind)?;
    ran.and(expect(!early?, "the stream ran on"))
}

fn a_host_function_holds_its_stream(bench: &Bench) -> Result {
    static RELEASED: AtomicBool = AtomicBool::new(false);
    extern "C" fn wait(released: &AtomicBool) {
        // The limit keeps a driver that blocks everything behind a host function from hanging the suite.
        (0..10_000)
            .take_while(|_| !released.load(SeqCst))
            .for_each(|_| std::thread::sleep(Duration::from_millis(1)));
    }
    let stream = bench.stream(NON_BLOCKING)?;
    RELEASED.store(false, SeqCst);
    bench.cuLaunchHostFunc(stream, wait, &RELEASED)?;
    stands_until(bench, stream, |_| {
        RELEASED.store(true, SeqCst);
        Ok(())
    })
}

fn a_stream_can_wait_for_a_value(bench: &Bench) -> Result {
    let (stream, word) = (bench.stream(NON_BLOCKING)?, bench.allocate(4)?);
    bench.cuMemsetD32Async(word, 0, 1, stream)?;
    bench.cuStreamWaitValue32_v2(stream, word, 7, 0)?;
    stands_until(bench, stream, |other| bench.cuStreamWriteValue32_v2(other, word, 7, 0))
}

fn host_transfers_overlap_kernels(bench: &Bench) -> Result {
    let len = 64 * MIB;
    let (device, host) = (bench.allocate(len)?, get(|out| bench.cuMemAllocHost_v2(out, len))?);
    let (computing, copying) = (bench.stream(NON_BLOCKING)?, bench.stream(NON_BLOCKING)?);
    let transfer = |_| bench.cuMemcpyAsync(device, host, len, copying);
    expect(!follows(bench, computing, copying, transfer)?, "the transfer waited for the kernel")
}

fn a_blocking_host_transfer_waits_for_its_stream_and_its_data(bench: &Bench) -> Result {
    let len = 64 * MIB;
    let (device, host) = (bench.allocate(len)?, get(|out| bench.cuMemAllocHost_v2(out, len))?);
    let copies: [&dyn Fn() -> Result; 4] = [
        &|| bench.cuMemcpyHtoD_v2(device, host, len),
        &|| bench.cuMemcpyDtoH_v2(&mut 0, device, 8),
        &|| bench.cuMemcpy(device, host, len),
        &|| bench.cuMemcpy(host, device, len),
    ];
    copies.into_iter().try_for_each(|copy| {
        bench.burn(0, 20.0)?;
        copy()?;
        expect(is_ready(bench.cuStreamQuery(0))?, "it returned while its stream was busy")
    })
}

fn memsets_and_copies_within_a_gpu_take_time_in_their_stream(bench: &Bench) -> Result {
    let len = 256 * MIB;
    let (from, to) = (bench.allocate(len)?, bench.allocate(len)?);
    // No memory moves 256 MiB in 10 µs.
    expect_in(
        "a memset's time",
        bench.time(0, || bench.cuMemsetD32Async(from, 7, len / 4, 0))?,
        0.01..100.0,
    )?;
    expect_in(
        "a copy's time",
        bench.time(0, || bench.cuMemcpyAsync(to, from, len, 0))?,
        0.01..100.0,
    )?;
    expect(get(|out| bench.cuMemcpyDtoH_v2(out, to, 8))? == 7 << 32 | 7, "the data did not arrive")
}
