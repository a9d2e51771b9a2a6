//! Stream capture, which metering must not disturb.

use crate::api::{
    BLOCKING, CAPTURE_IMPLICIT, CAPTURE_INVALIDATED, CAPTURE_UNJOINED, CAPTURE_UNSUPPORTED,
    FIRST_DEVICE, Handle, LEGACY_STREAM, NON_BLOCKING,
};
use crate::bench::{Bench, MIB, Result, expect, expect_code, expect_in, get};

checks![
    captured_work_runs_only_when_its_graph_is_launched,
    a_query_from_another_thread_breaks_a_global_capture,
    a_query_in_relaxed_mode_leaves_a_capture_alone,
    a_thread_local_capture_restricts_only_its_own_thread,
    the_legacy_stream_breaks_the_capture_of_a_blocking_stream,
    an_event_draws_another_stream_into_a_capture,
    graph_memory_is_taken_at_launch_and_kept_until_trimmed,
    a_graph_tells_what_it_allocates_and_frees,
];

pub const GLOBAL: u32 = 0;
const THREAD_LOCAL: u32 = 1;
const RELAXED: u32 = 2;

/// Captures what `body` does, and always ends the capture.
pub fn capture(
    bench: &Bench,
    stream: Handle,
    mode: u32,
    body: impl FnOnce() -> Result,
) -> Result<Result<Handle>> {
    bench.cuStreamBeginCapture_v2(stream, mode)?;
    let (done, graph) = (body(), get(|out| bench.cuStreamEndCapture(stream, out)));
    done.map(|()| graph)
}

pub fn with_exec(bench: &Bench, graph: Handle, body: impl FnOnce(Handle) -> Result) -> Result {
    let exec = get(|out| bench.cuGraphInstantiateWithFlags(out, graph, 0))?;
    body(exec).and(bench.cuGraphExecDestroy(exec)).and(bench.cuGraphDestroy(graph))
}

fn is_capturing(bench: &Bench, stream: Handle) -> Result<bool> {
    Ok(get(|out| bench.cuStreamIsCapturing(stream, out))? == 1)
}

fn captured_work_runs_only_when_its_graph_is_launched(bench: &Bench) -> Result {
    let stream = bench.stream(NON_BLOCKING)?;
    let graph = capture(bench, stream, GLOBAL, || {
        (0..4).try_for_each(|_| bench.burn(stream, 50.0))?;
        expect(is_capturing(bench, stream)?, "the stream is not capturing")
    })??;
    bench.cuStreamQuery(stream)?;
    with_exec(bench, graph, |exec| {
        expect_in(
            "a graph of 200 ms",
            bench.time(stream, || bench.cuGraphLaunch(exec, stream))?,
            190.0..280.0,
        )
    })
}

/// During a capture, another thread queries an unrelated event. Returns how the capture ended.
fn query_from_afar(
    bench: &Bench,
    mode: u32,
    mut thread_mode: u32,
    judge: fn(Result) -> Result,
) -> Result<Result> {
    let (stream, event) = (bench.stream(NON_BLOCKING)?, bench.mark(0)?);
    bench.cuEventSynchronize(event)?;
    let query = move || {
        bench.cuCtxSetCurrent(bench.context)?;
        bench.cuThreadExchangeStreamCaptureMode(&mut thread_mode)?;
        judge(bench.cuEventQuery(event))
    };
    let graph = capture(bench, stream, mode, || {
        bench.burn(stream, 0.0)?;
        std::thread::scope(|scope| scope.spawn(query).join())
            .unwrap_or(expect(false, "the thread panicked"))
    })?;
    Ok(graph.and_then(|graph| bench.cuGraphDestroy(graph)))
}

fn a_query_from_another_thread_breaks_a_global_capture(bench: &Bench) -> Result {
    let ended =
        query_from_afar(bench, GLOBAL, GLOBAL, |query| expect_code(query, CAPTURE_UNSUPPORTED))?;
    expect_code(ended, CAPTURE_INVALIDATED)
}

fn a_query_in_relaxed_mode_leaves_a_capture_alone(bench: &Bench) -> Result {
    query_from_afar(bench, GLOBAL, RELAXED, |query| query)?
}

fn a_thread_local_capture_restricts_only_its_own_thread(bench: &Bench) -> Result {
    query_from_afar(bench, THREAD_LOCAL, GLOBAL, |query| query)??;
    let allocate = || expect_code(bench.allocate(MIB).map(drop), CAPTURE_UNSUPPORTED);
    let ended = capture(bench, bench.stream(NON_BLOCKING)?, THREAD_LOCAL, allocate)?;
    expect_code(ended.map(drop), CAPTURE_INVALIDATED)
}

fn the_legacy_stream_breaks_the_capture_of_a_blocking_stream(bench: &Bench) -> Result {
    let stream = bench.stream(BLOCKING)?;
    let ended = capture(bench, stream, RELAXED, || {
        expect_code(is_capturing(bench, LEGACY_STREAM).map(drop), CAPTURE_IMPLICIT)?;
        expect(is_capturing(bench, stream)?, "merely asking broke the capture")?;
        expect_code(bench.mark(LEGACY_STREAM).map(drop), CAPTURE_IMPLICIT)
    })?;
    expect_code(ended.map(drop), CAPTURE_INVALIDATED)
}

fn an_event_draws_another_stream_into_a_capture(bench: &Bench) -> Result {
    let (origin, side) = (bench.stream(NON_BLOCKING)?, bench.stream(NON_BLOCKING)?);
    let link = |from, to| bench.cuStreamWaitEvent(to, bench.mark(from)?, 0);
    let fork = || {
        link(origin, side)?;
        bench.burn(side, 0.0)?;
        expect(is_capturing(bench, side)?, "the other stream is not capturing")
    };
    bench.cuGraphDestroy(capture(bench, origin, GLOBAL, || {
        fork().and_then(|()| link(side, origin))
    })??)?;
    expect(!is_capturing(bench, side)?, "the other stream is still capturing")?;
    expect_code(capture(bench, origin, GLOBAL, fork)?.map(drop), CAPTURE_UNJOINED)
}

fn graph_memory_is_taken_at_launch_and_kept_until_trimmed(bench: &Bench) -> Result {
    const RESERVED_NOW: u32 = 2;
    let reserved_mib = || {
        get(|out| bench.cuDeviceGetGraphMemAttribute(0, RESERVED_NOW, out)).map(|bytes| bytes / MIB)
    };
    let stream = bench.stream(NON_BLOCKING)?;
    let graph = capture(bench, stream, GLOBAL, || {
        bench.cuMemFreeAsync(get(|out| bench.cuMemAllocAsync(out, 256 * MIB, stream))?, stream)
    })??;
    with_exec(bench, graph, |exec| {
        expect_in("the MiB held before the launch", reserved_mib()?, ..64)?;
        bench.cuGraphLaunch(exec, stream)?;
        bench.cuStreamSynchronize(stream)?;
        expect_in("the MiB held after it", reserved_mib()?, 256..384)
    })?;
    bench.cuDeviceGraphMemTrim(0)?;
    expect_in("the MiB held after trimming", reserved_mib()?, ..64)
}

fn a_graph_tells_what_it_allocates_and_frees(bench: &Bench) -> Result {
    const ALLOCATION: u32 = 10;
    let (stream, mut address) = (bench.stream(NON_BLOCKING)?, 0);
    let graph = capture(bench, stream, GLOBAL, || {
        bench.cuMemAllocAsync(&mut address, 256 * MIB, stream)?;
        bench.cuMemFreeAsync(address, stream)
    })??;
    let mut nodes = get(|out| bench.cuGraphGetNodes(graph, out, &mut 2))?;
    // The order of the list is not documented.
    if get(|out| bench.cuGraphNodeGetType(nodes[0], out))? != ALLOCATION {
        nodes.reverse();
    }
    let made = get(|out| bench.cuGraphMemAllocNodeGetParams(nodes[0], out))?;
    let freed = get(|out| bench.cuGraphMemFreeNodeGetParams(nodes[1], out))?;
    bench.cuGraphDestroy(graph)?;
    expect((made.location, made.len) == (FIRST_DEVICE, 256 * MIB), "the place or size differs")?;
    expect([made.address, freed] == [address; 2], "the addresses differ")
}
