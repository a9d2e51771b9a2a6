//! What a graph tells of itself, and how events inside one time its parts.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::capture::{GLOBAL, capture, with_exec};
use crate::api::{Handle, NON_BLOCKING};
use crate::bench::{Bench, MIB, Result, expect, expect_in, get};

checks![
    a_captured_graph_lists_its_nodes_and_edges,
    a_copy_node_tells_its_addresses_and_size,
    event_nodes_in_a_clone_time_its_parts_at_each_launch,
    an_external_record_is_captured_as_an_event_node,
];

// `CUgraphNodeType`.
const KERNEL: u32 = 0;
const COPY: u32 = 1;
const HOST: u32 = 3;

const UPLOAD_BYTES: u64 = MIB;

/// A kernel of 20 ms, a host function of 60 ms, an upload and another such kernel.
struct Step {
    stream: Handle,
    graph: Handle,
    /// In that order.
    nodes: Vec<Handle>,
    host: Handle,
    device: Handle,
}

impl Step {
    fn capture(bench: &Bench) -> Result<Step> {
        static UNUSED: AtomicBool = AtomicBool::new(false);
        extern "C" fn sleep(_: &AtomicBool) {
            std::thread::sleep(Duration::from_millis(60));
        }
        let (stream, device) = (bench.stream(NON_BLOCKING)?, bench.allocate(UPLOAD_BYTES)?);
        let host = get(|out| bench.cuMemAllocHost_v2(out, UPLOAD_BYTES))?;
        let graph = capture(bench, stream, GLOBAL, || {
            bench.burn(stream, 20.0)?;
            bench.cuLaunchHostFunc(stream, sleep, &UNUSED)?;
            bench.cuMemcpyHtoDAsync_v2(device, host, UPLOAD_BYTES, stream)?;
            bench.burn(stream, 20.0)
        })??;
        let mut nodes = list(|out, count| bench.cuGraphGetRootNodes(graph, out, count))?;
        expect(nodes.len() == 1, "a chain does not have one root")?;
        for index in 0..3 {
            let next = list(|out, n| bench.cuGraphNodeGetDependentNodes(nodes[index], out, n))?;
            expect(next.len() == 1, "a node of a chain does not have one dependent")?;
            nodes.extend(next);
        }
        Ok(Step { stream, graph, nodes, host, device })
    }
}

fn list(call: impl FnOnce(&mut [Handle; 8], &mut usize) -> Result) -> Result<Vec<Handle>> {
    let (mut out, mut count) = ([0; 8], 8);
    call(&mut out, &mut count)?;
    Ok(out.into_iter().take(count).collect())
}

fn a_captured_graph_lists_its_nodes_and_edges(bench: &Bench) -> Result {
    let Step { graph, nodes, .. } = Step::capture(bench)?;
    let kinds = nodes.iter().map(|node| get(|out| bench.cuGraphNodeGetType(*node, out)));
    let kinds = kinds.collect::<Result<Vec<_>>>()?;
    let before_last = list(|out, count| bench.cuGraphNodeGetDependencies(nodes[3], out, count))?;
    let (mut from, mut to, mut count) = ([1; 8], [1; 8], 8);
    bench.cuGraphGetEdges(graph, &mut from, &mut to, &mut count)?;
    bench.cuGraphDestroy(graph)?;

    expect(kinds == [KERNEL, HOST, COPY, KERNEL], "the types differ")?;
    expect(before_last == [nodes[2]], "the last node's dependencies differ")?;
    let is_listed = |pair: &[Handle]| from.iter().zip(&to).any(|(a, b)| [*a, *b] == pair);
    expect(count == 3 && nodes.windows(2).all(is_listed), "the edges differ")?;
    expect(from[3..] == [0; 5] && to[3..] == [0; 5], "the unused entries are not null")
}

fn a_copy_node_tells_its_addresses_and_size(bench: &Bench) -> Result {
    let Step { graph, nodes, host, device, .. } = Step::capture(bench)?;
    let copy = get(|out| bench.cuGraphMemcpyNodeGetParams(nodes[2], out))?;
    bench.cuGraphDestroy(graph)?;
    expect([copy.from.address(), copy.to.address()] == [host, device], "the addresses differ")?;
    expect(copy.extent == [UPLOAD_BYTES, 1, 1], "the size differs")
}

fn event_nodes_in_a_clone_time_its_parts_at_each_launch(bench: &Bench) -> Result {
    let Step { stream, graph, nodes, .. } = Step::capture(bench)?;
    let clone = get(|out| bench.cuGraphClone(out, graph))?;
    let cloned = |index: usize| get(|out| bench.cuGraphNodeFindInClone(out, nodes[index], clone));
    let record_after = |index| -> Result<(Handle, Handle)> {
        let (event, after) = (get(|out| bench.cuEventCreate(out, 0))?, cloned(index)?);
        Ok((event, get(|out| bench.cuGraphAddEventRecordNode(out, clone, &after, 1, event))?))
    };
    // Nothing depends on the first of these, and the last kernel depends on the second.
    let [(first, _), (uploaded, node), (last, _)] =
        [record_after(0)?, record_after(2)?, record_after(3)?];
    bench.cuGraphAddDependencies(clone, &node, &cloned(3)?, 1)?;
    let after_last = list(|out, count| bench.cuGraphNodeGetDependentNodes(nodes[3], out, count))?;
    bench.cuGraphDestroy(graph)?;
    expect(after_last.is_empty(), "the original changed")?;

    with_exec(bench, clone, |exec| {
        (0..2).try_for_each(|_| {
            let start = bench.mark(stream)?;
            bench.cuGraphLaunch(exec, stream)?;
            expect_in(
                "the time to the first kernel's end",
                bench.ms_between(start, first)?,
                19.0..,
            )?;
            expect_in("the host's part", bench.ms_between(first, uploaded)?, 59.0..)?;
            expect_in("the last kernel", bench.ms_between(uploaded, last)?, 19.0..30.0)
        })
    })
}

fn an_external_record_is_captured_as_an_event_node(bench: &Bench) -> Result {
    const EXTERNAL: u32 = 1;
    let stream = bench.stream(NON_BLOCKING)?;
    let event = || get(|out| bench.cuEventCreate(out, 0));
    let (start, end, replacement) = (event()?, event()?, event()?);
    let graph = capture(bench, stream, GLOBAL, || {
        bench.cuEventRecordWithFlags(start, stream, EXTERNAL)?;
        bench.burn(stream, 20.0)?;
        bench.cuEventRecordWithFlags(end, stream, EXTERNAL)
    })??;
    let [root, ..] = get(|out| bench.cuGraphGetRootNodes(graph, out, &mut 8))?;
    with_exec(bench, graph, |exec| {
        bench.cuGraphLaunch(exec, stream)?;
        bench.cuGraphExecEventRecordNodeSetEvent(exec, root, replacement)?;
        bench.cuGraphLaunch(exec, stream)?;
        expect_in("the second launch", bench.ms_between(replacement, end)?, 19.0..30.0)?;
        expect_in("both launches", bench.ms_between(start, end)?, 38.0..)
    })
}
