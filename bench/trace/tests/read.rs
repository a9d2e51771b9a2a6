//! Small traces in each form, as they are saved, and files that are no traces.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use gpool_trace::{Call, MAX_CALLS, Op, Trace};
use serde_json::{Value, json};

const HEADER: &str = "op,host_us,function,blocks,gpu_us\n";

fn read(bytes: impl AsRef<[u8]>) -> Result<Trace, String> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    Trace::read(file.path()).map_err(|error| error.to_string())
}

/// The trace's rows, on one line.
fn rows(bytes: impl AsRef<[u8]>) -> String {
    read(bytes).unwrap().to_csv().lines().skip(1).collect::<Vec<_>>().join(" ")
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(bytes.as_ref()).unwrap();
    packed.finish().unwrap()
}

fn call(name: &str, id: u32, ts: u32, dur: u32) -> Value {
    json!({"ph": "X", "cat": "cuda_runtime", "name": name, "ts": ts, "dur": dur, "args": {"correlation": id}})
}

fn work(cat: &str, name: &str, id: u32, dur: f64) -> Value {
    let grid = (cat == "kernel").then_some([4, 2, 1]);
    json!({"ph": "X", "cat": cat, "name": name, "ts": 0, "dur": dur, "args": {"correlation": id, "grid": grid}})
}

/// With an event to a line, from the second line on.
fn profile(events: &[Value]) -> String {
    let events: Vec<_> = events.iter().map(Value::to_string).collect();
    format!(
        "{{\"deviceProperties\": [{{}}], \"traceEvents\": [\n{}\n], \"traceName\": \"t\"}}",
        events.join(",\n")
    )
}

fn one_kernel(dur: f64) -> String {
    profile(&[call("cudaLaunchKernel", 1, 0, 5), work("kernel", "a", 1, dur)])
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let plain = format!("{HEADER}kernel,12.5,3,2048,1000.25\ngraph,0,4,1,7\nsync,1,0,0,0\n");
    let trace = read(&plain).unwrap();
    let kernel = Call { op: Op::Kernel, host: 12_500, function: 3, blocks: 2048, gpu: 1_000_250 };
    assert_eq!((trace.calls[0], trace.to_csv()), (kernel, plain.clone()));
    let by_hand = "My trace\n\nNote\tGPU us\tBlocks\tFunction\tHost (us)\tOp\n\
                   x\t1,000.25\t2,048\t3.0\t12.5\t Kernel\n\t\t\t\t\t\n\t7\t1\t4\t0\tGRAPH\n\t\t\t\t1\tsync";
    for saved in [
        format!("\u{feff}{}", plain.replace('\n', "\r\n")).into_bytes(),
        plain.replace(',', ";").replace('.', ",").replace("1000", "1\u{a0}000").into_bytes(),
        format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        by_hand.into(),
        gzip(&plain),
    ] {
        assert_eq!(read(&saved), Ok(trace.clone()), "{}", String::from_utf8_lossy(&saved));
    }
    let faster = trace.with_host_times(0.25);
    assert_eq!((faster.host_time(), faster.gpu_time()), (3375, 1_007_250));
}

#[test]
fn a_profile_is_reduced_to_launches_and_waits() {
    let saved = profile(&[
        json!({"ph": "M", "name": "process_name", "ts": "", "args": {"device": "cpu", "grid": {}}}),
        work("kernel", "a", 2, 30.0),
        call("cudaDeviceSynchronize", 1, 0, 5),
        call("cudaLaunchKernel", 2, 15, 5),
        // It waited for room in the queue.
        call("cuLaunchKernelEx", 3, 30, 500),
        work("kernel", "b", 3, 2.5),
        call("cudaLaunchKernel", 4, 540, 5),
        work("kernel", "ncclDevKernel_AllReduce", 4, 9000.0),
        call("cudaMemcpyAsync", 5, 550, 5),
        work("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", 5, 80.0),
        call("cudaMemsetAsync", 6, 560, 5),
        work("gpu_memset", "Memset (Device)", 6, 1.0),
        call("cudaMemcpyAsync", 7, 570, 900),
        work("gpu_memcpy", "Memcpy DtoH (Device -> Pageable)", 7, 3.0),
        call("cudaGraphLaunch", 8, 1480, 10),
        work("kernel", "a", 8, 100.0),
        work("kernel", "b", 8, 200.0),
        call("hipMemcpyWithStream", 9, 1500, 400),
        work("gpu_memcpy", "Memcpy DtoD (Device -> Device)", 9, 4.0),
        call("hipLaunchKernel", 10, 900_000, 5),
        work("kernel", "a", 10, 31.0),
    ]);
    let expected = "kernel,15,0,8,30 kernel,22,1,8,2.5 kernel,35,2,1,1 sync,17,0,0,0 graph,20,3,1,300 \
                    kernel,22,4,1,4 sync,0,0,0,0 kernel,100005,0,8,31 sync,0,0,0,0";
    assert_eq!((rows(&saved), rows(gzip(&saved))), (expected.into(), expected.into()));
}

#[test]
fn a_profile_reads_the_same_from_any_version() {
    let saved = one_kernel(30.0);
    let list = &saved[saved.find("[\n").unwrap()..=saved.rfind(']').unwrap()];
    let not_utf8 = saved
        .replace("\"a\"", "\"~\"")
        .bytes()
        .map(|byte| if byte == b'~' { 0xff } else { byte })
        .collect();
    for saved in [
        saved.replace("cuda_runtime", "Runtime").replace("\"kernel", "\"Kernel").into_bytes(),
        saved.replace("30.0", "\"30\"").into(),
        format!("\u{feff}\r\n{saved}").into(),
        list.into(),
        not_utf8,
    ] {
        assert_eq!(rows(saved), "kernel,5,0,8,30 sync,0,0,0,0");
    }
}

#[test]
fn only_the_busiest_gpu_is_kept() {
    let mut elsewhere = work("kernel", "b", 2, 10.0);
    elsewhere["args"]["device"] = 1.into();
    let launch = |id, ts| call("cudaLaunchKernel", id, ts, 5);
    let saved = profile(&[launch(2, 0), elsewhere, launch(1, 10), work("kernel", "a", 1, 30.0)]);
    assert_eq!(rows(saved), "kernel,15,0,8,30 sync,0,0,0,0");
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_the_cause() {
    let table = |rows: &str| format!("{HEADER}kernel,1,0,1,0\n\n{rows}").into_bytes();
    let (good, packed) = (one_kernel(30.0), gzip(one_kernel(30.0)));
    let cases: [(Vec<u8>, &str); 21] = [
        (Vec::new(), "neither a PyTorch profile"),
        (b"PK\x03\x04".into(), "spreadsheet"),
        (b"op,host_us,function,blocks\n".into(), "line 1: the header has no gpu_us"),
        (format!("{HEADER}sync,1,0,0,0").into(), "launches no kernel"),
        (table(""), "take no time"),
        (table("kernel,-1,0,1,1"), "line 4: host_us is \"-1\""),
        (table("kernel,1,0,1,NaN"), "line 4: gpu_us is \"NaN\""),
        (table("kernel,1,0,1,1e30"), "line 4: gpu_us is \"1e30\""),
        (table("kernel,\"1,234\",0,1,1"), "decimals or thousands"),
        (table("kernel,1,0,1.5,1"), "line 4: blocks"),
        (table("copy,1,0,1,1"), "line 4: op is \"copy\""),
        (table("sync,1,0,0,5"), "line 4: gpu_us"),
        (table("kernel,1,0"), "line 4: it has 3 fields"),
        (good[..good.len() - 40].into(), "ends too soon, at line 3"),
        (packed[..packed.len() - 30].into(), "ends too soon"),
        (good.replace("30.0", "NaN").into(), "line 3"),
        (one_kernel(-1.0).into(), "in the event \"a\" at line"),
        (one_kernel(1e30).into(), "dur is 1e"),
        (one_kernel(0.0).into(), "take no time"),
        (profile(&[call("cudaLaunchKernel", 1, 0, 5)]).into(), "no GPU activity"),
        (b"{\"nodes\": []}".into(), "no traceEvents"),
    ];
    for (bytes, cause) in cases {
        let error = read(bytes).unwrap_err();
        assert!(error.contains(cause) && error.contains(".tmp"), "{cause}: {error}");
    }
}

#[test]
fn a_file_past_a_limit_is_refused() {
    for (start, limit) in [("{", "2048 MiB"), (HEADER, "128 MiB")] {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(start.as_bytes()).unwrap();
        file.as_file().set_len(3 << 30).unwrap();
        assert!(Trace::read(file.path()).unwrap_err().to_string().contains(limit));
    }
    let error = read(HEADER.to_owned() + &"sync,0,,,\n".repeat(MAX_CALLS + 1)).unwrap_err();
    assert!(error.contains("over 1000000 calls"), "{error}");
}
