use unicode_width::UnicodeWidthStr;

use super::*;

fn view(more_jobs: usize) -> View {
    let busy = v1::Job {
        id: "a-name-that-is-too-long".into(),
        user: "数据\x1b".into(),
        pids: vec![1],
        share: 0.125,
        used: Some(0.7),
        waiting: Some(0.3),
        borrowing: true,
        memory_used_bytes: 3 << 29,
        memory_limit_bytes: Some(20 << 30),
        history: vec![0.0, 0.01, 0.5, 1.0],
        ..Default::default()
    };
    let idle = |number| v1::Job {
        id: format!("notebook-{number}"),
        user: "user2".into(),
        pids: vec![2],
        share: 0.5,
        used: Some(0.0),
        waiting: Some(0.0),
        memory_used_bytes: 302 << 20,
        idle_seconds: Some(11_000.0),
        ..Default::default()
    };
    let gpu = v1::Gpu {
        name: "NVIDIA Card".into(),
        memory_total_bytes: 80 << 30,
        temperature_celsius: Some(61),
        power_watts: Some(310.4),
        jobs: [busy].into_iter().chain((0..more_jobs).map(idle)).collect(),
        unmanaged: vec![v1::Unmanaged { pid: 4_194_303, ..Default::default() }],
        ..Default::default()
    };
    let status = v1::Status { gpus: vec![gpu], ..Default::default() };
    View { status, is_ascii: true, ..View::default() }
}

#[test]
fn every_kind_of_row_fits_80_columns() {
    let expected = r"  JOB              USER  USED (| SHARE)  SHARE WAIT    MEMORY HISTORY STATE
GPU 0 Card                                 70% busy     ?/80G         61C 310W
  a-name-that-is-~ 数据~  70% #|#####... 12.5%  30%  1.5G/20G     _=# borrowing
  notebook-0       user2   0% .....|....   50%   0%      302M         idle 3h
  pid 4194303      ?        ?                -    ?         ?         unmanaged
";
    assert_eq!(view(1).once(), expected);
}

#[test]
fn the_screen_is_filled_at_any_size_and_shows_the_chosen_job() {
    let mut view = view(40);
    view.message = "a long refusal ".repeat(12);
    view.status.warnings.push("\x1b[2J".into());
    for _ in 0..45 {
        view.step(1);
        for (width, height) in [(80, 24), (200, 60), (40, 10), (1, 1), (3, 2), (0, 0)] {
            let lines = view.screen(width, height);
            assert_eq!(lines.len(), height);
            assert!(lines.iter().all(|it| it.text.width() == width && !it.text.contains('\x1b')));
            assert!(height < 10 || lines.iter().any(|it| it.text.starts_with('>')), "{lines:#?}");
        }
    }
    assert_eq!(view.chosen_job().unwrap().id, "notebook-39");
}
