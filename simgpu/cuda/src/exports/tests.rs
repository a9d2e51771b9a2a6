//! What only the simulated driver promises. The conformance suite covers what every driver does.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use simgpu::{CallCounts, Config, NODE_ENV, Node, ProcessRecord};

use super::*;
use crate::costs::{MIB, PAGE_BYTES};
use crate::status::Status;

/// Calls an export, and gives its code.
macro_rules! code {
    ($symbol:ident($($arg:expr),*)) => {{
        // SAFETY: the tests pass integers, handles, and pointers to live values of the documented types.
        unsafe { $symbol($($arg as usize),*) }
    }};
}

macro_rules! ok {
    ($($call:tt)*) => { assert_eq!(code!($($call)*), 0) };
}

/// Calls an export whose first parameter is its result.
macro_rules! make {
    ($symbol:ident($($arg:expr),*)) => {{
        let mut out = 0u64;
        ok!($symbol(&raw mut out $(, $arg)*));
        out
    }};
}

const LOAD: Duration = Duration::from_millis(100);

/// A process has one driver and one record, so the tests take turns. Each has a context of its own.
struct Turn {
    node: MutexGuard<'static, Node>,
    context: u64,
}

impl Turn {
    fn take() -> Turn {
        static NODE: LazyLock<Mutex<Node>> = LazyLock::new(|| {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("node");
            let node =
                Node::create(&path, &Config { gpus: 2, function_load: LOAD, ..Config::default() })
                    .unwrap();
            // SAFETY: nothing in this process reads the environment except through `std`, which locks it.
            unsafe {
                std::env::set_var(NODE_ENV, path);
                std::env::set_var("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
                std::env::remove_var("CUDA_VISIBLE_DEVICES");
            }
            ok!(cuInit(0));
            Mutex::new(node)
        });
        let node = NODE.lock().unwrap_or_else(PoisonError::into_inner);
        Turn { node, context: make!(cuCtxCreate_v2(0, 0)) }
    }

    fn record(&self) -> ProcessRecord {
        self.node.record().gpus.remove(0).processes.remove(0)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        code!(cuCtxDestroy_v2(self.context));
    }
}

const BURN: &std::ffi::CStr = c".version 6.0 .entry burn(.param .u64 ns) {}";

fn burn(function: u64, stream: u64, ns: u64) -> u32 {
    let parameters = [&raw const ns];
    code!(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, parameters.as_ptr(), 0))
}

#[test]
fn every_way_to_launch_is_recorded_to_the_nanosecond() {
    let turn = Turn::take();
    let before = turn.record();
    let library = make!(cuLibraryLoadData(BURN.as_ptr()));
    let kernel = make!(cuLibraryGetKernel(library, c"burn".as_ptr()));
    let (function, ns) = (make!(cuKernelGetFunction(kernel)), 1_001u64);
    let parameters = [&raw const ns];
    let extra = [1, &raw const ns as usize, 0];
    let config = [1u32, 1, 1, 1, 1, 1, 0, 0, 0, 0];
    let node = [
        function as usize,
        1 << 32 | 1,
        1 << 32 | 1,
        1 << 32 | 1,
        0,
        parameters.as_ptr() as usize,
        0,
    ];

    assert_eq!(burn(kernel, 0, ns), 0);
    ok!(cuLaunchKernel_ptsz(function, 1, 1, 1, 1, 1, 1, 0, 0, 0, extra.as_ptr()));
    ok!(cuLaunchKernelEx(config.as_ptr(), function, parameters.as_ptr(), 0));
    ok!(cuLaunchCooperativeKernel(function, 1, 1, 1, 1, 1, 1, 0, 0, parameters.as_ptr()));
    let graph = make!(cuGraphCreate(0));
    let first = make!(cuGraphAddKernelNode(graph, 0, 0, node.as_ptr()));
    make!(cuGraphAddKernelNode(graph, &raw const first, 1, node.as_ptr()));
    let exec = make!(cuGraphInstantiateWithFlags(graph, 0));
    ok!(cuGraphLaunch(exec, 0));
    ok!(cuCtxSynchronize());

    let after = turn.record();
    assert_eq!((after.kernels - before.kernels, after.run_ns - before.run_ns), (6, 6 * ns));
}

#[test]
fn the_first_launch_of_a_function_waits_for_its_code_and_takes_no_more_of_the_gpu() {
    let turn = Turn::take();
    let before = turn.record().run_ns;
    let module = make!(cuModuleLoadData(BURN.as_ptr()));
    let function = make!(cuModuleGetFunction(module, c"burn".as_ptr()));
    let [start, first, second] = [(); 3].map(|()| make!(cuEventCreate(0)));
    assert_eq!(make!(cuFuncIsLoaded(function)), 0);
    ok!(cuEventRecord(start, 0));
    for end in [first, second] {
        assert_eq!(burn(function, 0, 1000), 0);
        ok!(cuEventRecord(end, 0));
    }
    ok!(cuCtxSynchronize());
    let between = |start: u64, end: u64| {
        Duration::from_secs_f32(f32::from_bits(make!(cuEventElapsedTime(start, end)) as u32) / 1e3)
    };
    assert!(between(start, first) >= LOAD && between(first, second) < LOAD);
    assert_eq!((make!(cuFuncIsLoaded(function)), turn.record().run_ns - before), (1, 2000));
}

#[test]
fn queries_and_event_records_take_time_and_are_counted() {
    let turn = Turn::take();
    let (before, event, start) = (turn.record().calls, make!(cuEventCreate(0)), Instant::now());
    for _ in 0..100 {
        ok!(cuEventRecord(event, 0));
        make!(cuCtxGetCurrent());
        make!(cuCtxGetDevice());
        ok!(cuStreamGetCtx(0, &mut 0u64 as *mut _));
        ok!(cuStreamIsCapturing(0, &mut 0u32 as *mut _));
        ok!(cuStreamGetCaptureInfo(0, &mut 0u32 as *mut _, 0));
    }
    assert!(start.elapsed() >= 100 * Duration::from_nanos(2400 + 5 * 750));
    let expected = CallCounts {
        event_records: before.event_records + 100,
        context_queries: before.context_queries + 300,
        capture_queries: before.capture_queries + 200,
    };
    assert_eq!(turn.record().calls, expected);
}

#[test]
fn a_graph_that_allocates_cannot_be_cloned() {
    let _turn = Turn::take();
    let (stream, mut graph, mut clone) = (make!(cuStreamCreate(1)), 0u64, 0u64);
    ok!(cuStreamBeginCapture_v2(stream, 0));
    make!(cuMemAllocAsync(MIB, stream));
    ok!(cuStreamEndCapture(stream, &raw mut graph));
    assert_eq!(code!(cuGraphClone(&raw mut clone, graph)), Status::NOT_SUPPORTED.code);
}

#[test]
fn a_stale_handle_is_refused_and_counted_but_an_invented_one_is_only_refused() {
    let turn = Turn::take();
    let before = turn.record().faults;
    let doomed = make!(cuCtxCreate_v2(0, 0));
    let (event, stream) = (make!(cuEventCreate(0)), make!(cuStreamCreate(0)));
    ok!(cuCtxDestroy_v2(doomed));
    assert_eq!(code!(cuEventQuery(event)), Status::INVALID_HANDLE.code);
    assert_eq!(code!(cuStreamQuery(stream)), Status::INVALID_HANDLE.code);
    assert_eq!(code!(cuCtxSetCurrent(doomed)), Status::INVALID_CONTEXT.code);
    assert_eq!(code!(cuEventQuery(0xdead)), Status::INVALID_HANDLE.code);
    assert_eq!(turn.record().faults, before + 3);
}

#[test]
fn an_invalidated_capture_is_counted_once() {
    let turn = Turn::take();
    let (before, stream) = (turn.record().faults, make!(cuStreamCreate(1)));
    ok!(cuStreamBeginCapture_v2(stream, 0));
    assert_eq!(code!(cuCtxSynchronize()), Status::STREAM_CAPTURE_UNSUPPORTED.code);
    assert_eq!(code!(cuStreamQuery(stream)), Status::STREAM_CAPTURE_INVALIDATED.code);
    assert_eq!(code!(cuStreamEndCapture(stream, 0)), Status::STREAM_CAPTURE_INVALIDATED.code);
    ok!(cuStreamQuery(stream));
    assert_eq!(turn.record().faults, before + 1);
}

#[test]
fn a_requested_error_replaces_the_call() {
    let turn = Turn::take();
    let (before, mut address) = (turn.record().memory_bytes, 0u64);
    turn.node.fail("cuMemAlloc", Status::ECC_UNCORRECTABLE.code, 1).unwrap();
    assert_eq!(code!(cuMemAlloc_v2(&raw mut address, MIB)), Status::ECC_UNCORRECTABLE.code);
    assert_eq!(turn.record().memory_bytes, before);
    ok!(cuMemAlloc_v2(&raw mut address, MIB));
}

#[test]
fn small_allocations_share_pages_and_large_ones_are_rounded_up() {
    let turn = Turn::take();
    let before = turn.record().memory_bytes;
    let small = [(); 100].map(|()| make!(cuMemAlloc_v2(1000)));
    let large = make!(cuMemAlloc_v2(PAGE_BYTES + 1));
    assert_eq!(turn.record().memory_bytes, before + 3 * PAGE_BYTES);
    small.into_iter().chain([large]).for_each(|address| ok!(cuMemFree_v2(address)));
    assert_eq!(code!(cuMemFree_v2(large)), Status::INVALID_VALUE.code);
    assert_eq!(turn.record().memory_bytes, before);
}

#[test]
fn a_copy_beyond_an_allocation_is_refused() {
    let _turn = Turn::take();
    let (address, data) = (make!(cuMemAlloc_v2(8)), [7u64; 2]);
    assert_eq!(code!(cuMemcpyHtoD_v2(address, data.as_ptr(), 16)), Status::INVALID_VALUE.code);
    assert_eq!(code!(cuMemsetD8_v2(address + 1, 0, usize::MAX)), Status::INVALID_VALUE.code);
    ok!(cuMemcpyHtoD_v2(address, data.as_ptr(), 8));
    assert_eq!(make!(cuMemcpyDtoH_v2(address, 8)), 7);
}

#[test]
fn a_host_function_may_not_call_the_driver() {
    static CODE: AtomicU32 = AtomicU32::new(0);
    extern "C" fn intrude(_: usize) {
        CODE.store(code!(cuCtxSynchronize()), SeqCst);
    }
    let _turn = Turn::take();
    ok!(cuLaunchHostFunc(0, intrude as *const (), 0));
    ok!(cuStreamSynchronize(0));
    assert_eq!(CODE.load(SeqCst), Status::NOT_PERMITTED.code);
}

#[test]
fn a_wait_leaves_the_timer_slack_as_it_was() {
    let _turn = Turn::take();
    let module = make!(cuModuleLoadData(BURN.as_ptr()));
    let function = make!(cuModuleGetFunction(module, c"burn".as_ptr()));
    // SAFETY: the request takes no arguments and only reads a setting of this thread.
    let slack = || unsafe { libc::prctl(libc::PR_GET_TIMERSLACK) };
    let before = slack();
    assert_eq!(burn(function, 0, 20_000_000), 0);
    ok!(cuCtxSynchronize());
    assert_eq!(slack(), before);
}

#[test]
fn only_the_old_runtimes_private_tables_are_given() {
    let ask = |id: u128| {
        let (id, mut table) = (id.to_be_bytes(), 1usize);
        (code!(cuGetExportTable(&raw mut table, id.as_ptr())), table != 0)
    };
    assert_eq!(ask(0xc693336e_1121df11_a8c368f3_55d89593), (0, true));
    // A current runtime asks for this one to check that its driver is NVIDIA's.
    assert_eq!(ask(0xd4082055_bde6704b_8d34ba12_3c66e1f2), (Status::NOT_SUPPORTED.code, false));
}
