//! The critical path, idle GPUs and a prediction, as text.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lanescope_analysis::{Idle, PathKind, PathPart, PathRange, PlaceTime, RankTime, Why};

use super::findings::{findings, place, steps};
use super::job;
use super::labels::{placed, source_line};
use super::names::{fit, short_function, short_kernel};
use super::style::{Column, Style};
use super::units::{count, duration, percent};

pub(crate) fn why(why: &Why, style: &Style) -> String {
    let warnings = String::from_iter(why.warnings.iter().map(|warning| style.hanging("Warning: ", warning)));
    let (time, share) = (|ns| Some(duration(ns)), |ns| Some(percent(ns, why.path_ns)));
    let parts: [Column<PathPart>; 3] = [
        ("kind", &|it| Some(it.kind.label().into())),
        ("time", &|it| time(it.ns)),
        ("share", &|it| share(it.ns)),
    ];
    let part = |part: &PathPart, width| match &part.file {
        _ if part.kind.is_on_gpu() => short_kernel(&part.name, width),
        Some(file) => placed(&part.name, &source_line(file, None), width, fit),
        None if part.name.starts_with('(') => fit(&part.name, width),
        None => short_function(&part.name, width),
    };
    let lines: [Column<PlaceTime>; 2] = [("time", &|it| time(it.ns)), ("share", &|it| share(it.ns))];
    let ranges: [Column<PathRange>; 2] = [("time", &|it| time(it.ns)), ("share", &|it| share(it.ns))];
    let ranks: [Column<RankTime>; 2] = [("time", &|it| time(it.ns)), ("share", &|it| share(it.ns))];
    let idle: [Column<Idle>; 2] = [("time", &|it| time(it.ns)), ("share", &|it| share(it.ns))];
    let cause = |idle: &Idle, width| match idle.blamed.first().and_then(|most| place(&most.place, width)) {
        Some(place) => fit(&format!("{}, most at {place}", idle.cause.label()), width),
        None => idle.cause.label().into(),
    };
    [
        heading(why, style),
        findings(&why.verdict, style),
        steps(&why.verdict, style),
        why.straggler
            .iter()
            .map(|it| style.hanging("Straggler: ", &job::straggler(it, why.path_ns)))
            .collect(),
        why.communication
            .iter()
            .map(|&it| style.hanging("Communication: ", &job::communication(it)))
            .collect(),
        job::clocks(&why.clocks).map(|text| style.hanging("Clocks: ", &text)).unwrap_or_default(),
        style.columns("On the path", &parts, style.rows, &why.critical_path, part),
        style.columns("By rank", &ranks, style.rows, &why.ranks, |it, _| format!("rank {}", it.rank)),
        style.columns("By line", &lines, style.rows, &why.lines, |it, width| {
            place(&it.place, width).unwrap_or_default()
        }),
        style.columns("By range, with those inside it", &ranges, style.rows, &why.ranges, |it, width| {
            fit(&it.name, width)
        }),
        style.columns("GPU idle", &idle, style.rows, &why.gpu_idle, cause),
        if warnings.is_empty() { warnings } else { format!("\n{warnings}") },
    ]
    .concat()
}

fn heading(why: &Why, style: &Style) -> String {
    let mut by_kind = BTreeMap::<_, i64>::new();
    why.critical_path.iter().for_each(|part| *by_kind.entry(part.kind).or_default() += part.ns);
    let blind_ns = [PathKind::Wait, PathKind::Unexplained].iter().filter_map(|kind| by_kind.get(kind)).sum();
    let mut by_kind = Vec::from_iter(by_kind.into_iter().filter(|&(_, ns)| ns >= why.path_ns / 1000));
    by_kind.sort_by_key(|&(_, ns)| Reverse(ns));
    let kinds = by_kind.iter().map(|&(kind, ns)| format!("{} {}", kind.label(), percent(ns, why.path_ns)));
    let mut text = duration(why.path_ns);
    if why.start_ns > 0 {
        text += &format!(", from {} on", duration(why.start_ns));
    }
    text += &format!(": {}.", Vec::from_iter(kinds).join(", "));
    if why.inferred_links > 0 {
        text += &format!(" Links inferred from times: {}.", count(why.inferred_links));
    }
    let prediction = why.predicted_ns.map(|ns| {
        let saved_ns = why.unprofiled_ns - ns;
        let overhead = if why.path_ns - why.unprofiled_ns > why.path_ns / 1000 {
            " without lanescope's overhead"
        } else {
            ""
        };
        let mut text = format!(
            "{}, which is {} {} than {}{overhead}.",
            duration(ns),
            percent(saved_ns.abs(), why.unprofiled_ns),
            if saved_ns < 0 { "more" } else { "less" },
            duration(why.unprofiled_ns)
        );
        if blind_ns > why.path_ns / 5 {
            text += &format!(
                " {} of the path is waits and gaps whose causes are not recorded, and the change may affect those too.",
                percent(blind_ns, why.path_ns)
            );
        }
        style.hanging("Predicted: ", &text)
    });
    style.hanging("Critical path: ", &text) + &prediction.unwrap_or_default()
}
