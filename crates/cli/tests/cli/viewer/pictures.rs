//! What the server draws of more events than fit a screen, against the events themselves.

use lanescope_model::rows::{Call, Process, Range, Track};
use lanescope_model::{Batch, Catalog, IdSpace, NameId, TrackId};
use lanescope_store::{BulkWriter, PartInfo};
use lanescope_testkit::succeed;
use serde_json::{Value, json};

use super::Viewer;
use crate::counters::recorded::Gpu;
use crate::harness::{Lab, wait_until};
use crate::inside_kernels::thread_trace::{STEPS, WARPS, stand_in};
use crate::jobs::large::job::Job;

const CELLS: i64 = 500;
const NAMES: [&str; 4] = ["run", "step", "operator", "call"];

/// Its start, its length and its depth, which also gives its name.
type Event = [i64; 3];

/// Two threads do the same. Rows are written as they end, so the long ones are in later blocks than what they hold.
fn nested(steps: i64) -> (Lab, Vec<Event>) {
    let (lab, mut events, mut now) = (Lab::new(), Vec::new(), 10);
    for step in 0..steps {
        let start = now;
        for operator in 0..1000 {
            let length = 50 + (step * 7 + operator * 13) % 900;
            events.extend([[now + 6, length - 10, 3], [now + 1, length, 2]]);
            now += length + 20;
        }
        events.push([start, now - start, 1]);
        now += step % 5 * 100_000;
    }
    events.push([1, now, 0]);

    let (mut ids, mut things, mut catalog) = (IdSpace::of_part(0), Batch::default(), Catalog::default());
    let (process, names, tracks): (_, [NameId; 4], [TrackId; 2]) =
        (ids.fresh(), NAMES.map(|_| ids.fresh()), [ids.fresh(), ids.fresh()]);
    things.names.extend(names.into_iter().zip(NAMES.map(Into::into)));
    things.push(Process { id: process, ..Process::default() });
    tracks.iter().for_each(|&id| things.push(Track { id, process, number: id.0, ..Track::default() }));
    catalog.absorb(&things);
    lanescope_store::create(&lab.path("out")).unwrap();
    let mut writer = BulkWriter::begin(&lab.path("out"), 0).unwrap();
    for chunk in events.chunks(1000) {
        let mut batch = Batch::default();
        for (&[start, duration_ns, depth], track) in
            chunk.iter().flat_map(|it| tracks.map(|track| (it, track)))
        {
            let (start_ns, name) = (1000 + start, names[depth as usize]);
            match depth {
                3 => batch.push(Call { track, start_ns, duration_ns, name, ..Call::default() }),
                _ => batch.push(Range { track, start_ns, duration_ns, name, ..Range::default() }),
            }
        }
        writer.append(&batch).unwrap();
    }
    writer
        .finish(
            PartInfo { start_ns: 1000, end_ns: Some(1001 + now), complete: true, ..PartInfo::default() },
            &catalog,
        )
        .unwrap();
    (lab, events)
}

fn sharp(viewer: &Viewer, from: i64, to: i64) -> Value {
    sharp_row(viewer, "1", from, to, CELLS)
}

fn sharp_row(viewer: &Viewer, row: &str, from: i64, to: i64, cells: i64) -> Value {
    let mut picture = Value::Null;
    wait_until(|| {
        picture = viewer
            .ask(&format!("/picture?side=0&from={from}&to={to}&cells={cells}&lanes=8&rows={row}&patient=1"));
        picture["missing"] == 0 && picture["coarse"] == 0
    });
    picture
}

fn assert_draws(viewer: &Viewer, events: &[Event], from: i64, to: i64) {
    let (picture, cell) = (sharp(viewer, from, to), (to - from) / CELLS);
    let mut numbers = Vec::<i64>::from_iter(
        picture["rows"]["1"]["slices"].as_array().unwrap().iter().map(|it| it.as_i64().unwrap()),
    );
    (7..numbers.len()).step_by(7).for_each(|at| numbers[at] += numbers[at - 7]);
    let (slices, mut counted) = (numbers.as_chunks::<7>().0, 0);
    assert!(
        slices.len() < 4 * CELLS as usize && slices.iter().all(|it| it[5] == 1 || it[1] <= 5 * cell.max(1))
    );
    let exact = std::collections::HashSet::<_>::from_iter(
        slices.iter().filter(|it| it[5] == 1 && it[1] >= 3 * cell).map(|it| {
            assert_eq!(
                picture["names"][it[2] as usize][0], NAMES[it[3] as usize],
                "{it:?} from {from} to {to}"
            );
            [it[0], it[1], it[3]]
        }),
    );
    for event @ &[start, length, _] in events.iter().filter(|it| it[0] < to && it[0] + it[1] > from) {
        assert!(length < 3 * cell || exact.contains(event), "{event:?} from {from} to {to}");
        counted += 1;
        if counted % 997 == 0 {
            assert!(slices.iter().any(|it| it[0] <= start && start + length <= it[0] + it[1]), "{event:?}");
        }
    }
    // A cluster at an edge may hold some that lie outside.
    let drawn: i64 = slices.iter().map(|it| it[5]).sum();
    assert!((counted..=counted + counted / 50).contains(&drawn), "{drawn} of {counted}, from {from} to {to}");
}

#[test]
fn at_every_scale_no_event_is_lost_and_each_that_is_wide_enough_is_itself_in_its_lane() {
    let (lab, events) = nested(150);
    let (viewer, whole) = (Viewer::start(&lab, "out"), events.last().unwrap()[1] + 1);
    for (at, length) in (0..).zip([whole, whole / 3, whole / 20, 700_000, 100_000, 9_000, 300]) {
        for from in [0, (whole - length) / 7 * at, whole - length] {
            assert_draws(&viewer, &events, from, from + length);
        }
    }

    let (from, to) = (whole / 3, whole / 2);
    let statistics = viewer.ask(&format!("/statistics?side=0&from={from}&to={to}&rows=0"));
    for (depth, row) in (0..).zip(statistics["rows"].as_array().unwrap()) {
        let inside =
            events.iter().filter(|it| it[2] == depth).map(|it| to.min(it[0] + it[1]) - from.max(it[0]));
        let inside = Vec::from_iter(inside.filter(|&ns| ns > 0));
        let truth =
            json!([NAMES[depth as usize], inside.len(), inside.iter().sum::<i64>(), inside.iter().max()]);
        assert_eq!(json!([row["name"], row["count"], row["total_ns"], row["max_ns"]]), truth);
    }
    assert_eq!(statistics["count"], 4);

    let steps = Vec::from_iter(events.iter().filter(|it| it[2] == 1).map(|it| it[0]));
    let next = |start: i64, row: i64, back: &str| {
        let found = viewer.ask(&format!("/search?side=0&text=STE&start={start}&row={row}{back}"));
        json!([found["start"], found["row"]])
    };
    assert_eq!(
        [next(steps[90], 0, ""), next(steps[90], 1, "")],
        [json!([steps[90], 1]), json!([steps[91], 0])]
    );
    assert_eq!(
        [next(steps[90], 0, "&back"), next(steps[0], 0, "&back")],
        [json!([steps[89], 1]), json!([null, null])]
    );
}

#[test]
fn a_large_recording_opens_again_from_the_cache_unless_that_or_the_recording_is_damaged() {
    let (lab, events) = nested(500);
    let whole = events.last().unwrap()[1] + 1;
    let open = || {
        let viewer = Viewer::start(&lab, "out");
        let takes_long = viewer.ask("/opening")["sides"][0]["summary_takes_long"] == true;
        assert_draws(&viewer, &events, 0, whole);
        assert_eq!(viewer.ask("/summary?side=0")["calls"]["rows"][0]["count"], 1_000_000);
        (takes_long, viewer)
    };
    let viewer = open().1;
    let folder =
        std::fs::read_dir(lab.path("cache/lanescope/views")).unwrap().next().unwrap().unwrap().path();
    wait_until(|| folder.join("timeline").exists());
    drop(viewer);
    assert!(!open().0);
    for file in ["timeline", "summary"].map(|name| folder.join(name)) {
        let mut bytes = std::fs::read(&file).unwrap();
        bytes[100..200].fill(b'7');
        std::fs::write(file, bytes).unwrap();
    }
    open();

    let table = lab.path("out/parts/0/calls.parquet");
    let mut bytes = std::fs::read(&table).unwrap();
    bytes[1000] ^= 1;
    std::fs::write(table, bytes).unwrap();
    let viewer = Viewer::start(&lab, "out");
    assert_eq!(viewer.ask(&format!("/statistics?side=0&from=0&to={whole}"))["damaged_files"], 1);
    assert_eq!(viewer.ask("/summary?side=0")["complete"], false);
}

/// What is drawn of the whole run, in each row that is chosen.
fn drawn_rows(lab: &Lab, is_chosen: impl Fn(&Value) -> bool) -> Vec<Value> {
    let viewer = Viewer::start(lab, "out");
    let side = viewer.ask("/opening")["sides"][0].clone();
    viewer.ask("/curves?side=0");
    let to = side["duration"].as_i64().unwrap();
    let draw = |(number, _): (&String, _)| sharp_row(&viewer, number, 0, to, 50)["rows"][number].clone();
    side["rows"].as_object().unwrap().iter().filter(|(_, row)| is_chosen(row)).map(draw).collect()
}

#[test]
fn a_streamed_counter_keeps_its_peak_when_readings_share_a_step_and_each_wave_has_a_row() {
    let (Some(gpu), Some(traced)) = (Gpu::new(), stand_in()) else { return };
    gpu.record("--stream-counters dram__bytes_read.sum --stream-interval 100us ./play stream", "");
    let readings = gpu.lab.sql("out", "select max(value), count(*) from counter_samples")[0].clone();
    let rows = drawn_rows(&gpu.lab, |row| row["label"].as_str().unwrap().contains("dram__bytes_read"));
    let numbers = Vec::from_iter(rows[0]["steps"].as_array().unwrap().iter().filter_map(Value::as_f64));
    let steps = numbers.as_chunks::<4>().0;
    assert_eq!(steps.iter().map(|step| step[3]).reduce(f64::max), readings[0].as_f64());
    assert!(steps.len() <= 50 && readings[1].as_i64() > Some(400), "{} steps of {readings}", steps.len());

    traced.run("--thread-trace ./traced 1", "");
    let events = |row: &Value| {
        row["slices"].as_array().unwrap().iter().skip(5).step_by(7).filter_map(Value::as_i64).sum()
    };
    let counts =
        Vec::<i64>::from_iter(drawn_rows(&traced.lab, |row| row["kind"] == "slot").iter().map(events));
    assert_eq!(counts, [1 + STEPS; WARPS as usize]);
}

#[test]
fn two_events_with_the_same_times_are_told_apart() {
    let (lab, span) =
        (Lab::new(), |name| json!({ "ph": "X", "name": name, "pid": 1, "tid": 1, "ts": 5, "dur": 9 }));
    lab.write("trace.json", json!({ "traceEvents": [span("outer"), span("inner")] }).to_string());
    let viewer = Viewer::start(&lab, "trace.json");
    for name in ["outer", "inner"] {
        let found = viewer.ask(&format!("/search?side=0&text={name}&start=-1&row=0"));
        let address = String::from_iter(
            found.as_object().unwrap().iter().map(|(key, value)| format!("&{key}={value}")),
        );
        assert_eq!(viewer.ask(&format!("/event?side=0{address}"))["name"], name);
    }
}

#[test]
fn a_large_job_is_summed_whole_and_drawn_by_the_ranks_that_are_chosen() {
    let lab = Lab::new();
    Job { ranks: 80, ranks_on_a_host: 20, steps: 20, functions: 5, has_gpus: true }
        .write(&lab.path("out"))
        .unwrap();
    let viewer = Viewer::start(&lab, "out");
    let groups = |query: &str| {
        let side = viewer.ask(&format!("/opening{query}"))["sides"][0].clone();
        Vec::from_iter(
            side["groups"]
                .as_object()
                .unwrap()
                .values()
                .map(|group| group["label"].as_str().unwrap()[..7].to_owned()),
        )
    };
    assert_eq!(groups("").len(), 32);
    assert_eq!(groups("?ranks=3,78-79"), ["Rank 3 ", "Rank 78", "Rank 79"]);
    assert_eq!(viewer.get("/opening?ranks=80").0, 400);
    assert_eq!(viewer.ask("/summary?side=0&ranks=3")["gpu"], lab.report("out")["gpu"]);
    let statistics = viewer.ask("/statistics?side=0&from=0&to=999999999&ranks=3,78-79");
    assert_eq!(crate::harness::named(&statistics["rows"], "stencil")["count"], 3 * 20);
}

#[test]
fn the_html_file_keeps_to_its_size_whatever_the_names() {
    let (lab, long) = (Lab::new(), "<".repeat(3000));
    let span = |number: usize| {
        let category = ["kernel", "cpu_op", "cuda_runtime"][number % 3];
        json!({ "ph": "X", "cat": category, "name": format!("{number}{long}{number}"), "pid": 1, "tid": number % 60,
                "ts": number, "dur": 40, "args": { "device": 0, "stream": number % 60 } })
    };
    lab.write("trace.json", json!({ "traceEvents": Vec::from_iter((0..3000).map(span)) }).to_string());
    let page = succeed(&mut lab.lanescope("export trace.json --format html -o -"));
    assert!((1_000_000..=5_000_000).contains(&page.len()), "{}", page.len());
}
