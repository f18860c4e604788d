//! Perfetto's protobuf format, streamed.

mod critical_path;
mod inside_kernels;
mod layout;
mod messages;
mod packets;
mod proto;
mod records;
mod samples;

use std::cmp::Reverse;
use std::io::{self, Write};
use std::ops::Range as Window;

use lanescope_analysis::{Frames, Selection, Stacks, Work, merge_by_key, metric_steps, work_in_order};
use lanescope_model::rows::{
    Allocation, Call, FunctionCall, Mark, ParallelRegion, Process, Range, RangeKind, Sample, SampleKind,
    Track, UnfinishedLaunch, Wait,
};
use lanescope_model::{Catalog, NameId, Shape, StackId, Table, TrackId};
use lanescope_store::{Order, Query, Recording};
use layout::Layout;
use packets::{Arrow, Packets, Slice, Value};
pub(crate) use records::write as write_records;
use rustc_hash::FxHashMap;
use samples::Samples;

/// The most events that [`write`] reports through `progress`.
pub fn event_count(recording: &Recording) -> u64 {
    let left_out = [
        Table::Clocks,
        Table::OperatorInputs,
        Table::Collectives,
        Table::InstructionCounts,
        Table::MemoryOperations,
    ];
    let is_exported = |table: &&Table| table.schema().shape != Shape::Entity && !left_out.contains(table);
    Table::ALL.iter().filter(is_exported).map(|&table| recording.row_count(table)).sum()
}

/// Writes the events that overlap `window`, each whole. `progress` is called for each.
pub fn write(
    recording: &Recording,
    window: Option<Window<i64>>,
    frames: Frames,
    out: impl Write,
    mut progress: impl FnMut(),
) -> io::Result<()> {
    let (catalog, query) = (recording.catalog(), Query { window: window.clone(), ..Query::default() });
    let mut layout = Layout::new(Packets::new(out)?, catalog);
    if let Some(first) = catalog.all::<Process>().next() {
        layout.process(first.id)?;
    }

    let ranges = recording
        .ordered(&query, Order::Forwards)
        .map(|range: Range| (range.track, range.kind == RangeKind::Stacked, range_slice(&range, catalog)));
    let calls = recording
        .ordered(&query, Order::Forwards)
        .map(|call: Call| (call.track, true, call_slice(&call, catalog)));
    let mut stacks = Stacks::new(catalog, frames);
    let waits = recording
        .ordered(&query, Order::Forwards)
        .map(|wait: Wait| (wait.track, true, wait_slice(&wait, catalog, &mut stacks)));
    let functions = recording.ordered(&query, Order::Forwards).map(|call: FunctionCall| {
        (call.track, true, span("python", catalog.name(call.name), call.start_ns, call.duration_ns))
    });
    let regions = recording.ordered(&query, Order::Forwards).map(|region: ParallelRegion| {
        let details = Vec::from_iter(number("threads", Some(region.threads)));
        (
            region.track,
            true,
            Slice { details, ..span("call", "omp parallel", region.start_ns, region.duration_ns) },
        )
    });
    let order = |(.., slice): &(_, _, Slice)| (slice.start_ns, Reverse(slice.end_ns));
    let calls = merge_by_key(regions, calls, order);
    for (track, nests, slice) in
        merge_by_key(merge_by_key(functions, ranges, order), merge_by_key(calls, waits, order), order)
    {
        if nests { layout.nested(track, &slice) } else { layout.flat(track, &slice) }?;
        progress();
    }
    for work in work_in_order(recording, &query) {
        layout.flat(work.track(), &work_slice(&work, catalog))?;
        progress();
    }
    for mark in recording.ordered::<Mark>(&query, Order::Forwards) {
        let details = text("domain", mark.domain, catalog).into_iter().collect();
        layout.nested(
            mark.track,
            &Slice { details, ..instant("mark", catalog.name(mark.name), mark.start_ns) },
        )?;
        progress();
    }
    for launch in recording.ordered::<UnfinishedLaunch>(&query, Order::Forwards) {
        let name = format!("{}: {}", launch.fate.label(), catalog.name(launch.name));
        layout.nested(launch.track, &instant("unfinished", &name, launch.start_ns))?;
        progress();
    }

    critical_path::write(recording, window.clone(), &mut layout.packets)?;
    inside_kernels::write(recording, &query, &mut layout, &mut progress)?;
    messages::write(recording, &query, &mut layout, &mut progress)?;

    let woken = recording.ordered(&query, Order::Forwards).filter(|wait: &Wait| !wait.waker.is_none());
    for (number, wait) in (1..).zip(woken) {
        for (track, instant) in wake_up(&wait, -number, &mut stacks) {
            layout.nested(track, &instant)?;
        }
    }
    let mut samples = Samples::new(stacks, catalog);
    for sample in recording.ordered::<Sample>(&query, Order::Forwards) {
        if sample.kind == SampleKind::Cpu {
            // This names the thread.
            layout.main(sample.track)?;
            samples.write(&sample, &mut layout)?;
        }
        progress();
    }
    for step in metric_steps(recording, &Selection { window: window.clone(), ..Selection::default() }) {
        let track = layout.main(step.track)?;
        layout.packets.real_counter(track, step.span.start, step.value)?;
        progress();
    }

    // The level at the window's start depends on all that came before it.
    let window = window.unwrap_or(i64::MIN..i64::MAX);
    let mut levels = FxHashMap::<TrackId, i64>::default();
    let query = Query { window: Some(i64::MIN..window.end), ..Query::default() };
    for allocation in recording.ordered::<Allocation>(&query, Order::Forwards) {
        let level = levels.entry(allocation.track).or_default();
        *level = level.saturating_add(allocation.bytes).max(0);
        let track = layout.main(allocation.track)?;
        layout.packets.counter(track, allocation.start_ns.max(window.start), *level)?;
        progress();
    }
    layout.packets.finish()
}

fn instant<'a>(category: &'static str, name: &'a str, start_ns: i64) -> Slice<'a> {
    Slice { category, name, start_ns, end_ns: None, arrow: None, details: Vec::new() }
}

fn span<'a>(category: &'static str, name: &'a str, start_ns: i64, duration_ns: i64) -> Slice<'a> {
    Slice { end_ns: Some(start_ns.saturating_add(duration_ns.max(0))), ..instant(category, name, start_ns) }
}

type Detail = Option<(&'static str, Value)>;

fn number(key: &'static str, value: Option<i64>) -> Detail {
    value.map(|value| (key, Value::Number(value)))
}

fn text(key: &'static str, name: NameId, catalog: &Catalog) -> Detail {
    (!name.is_none()).then(|| (key, Value::Text(catalog.name(name).into())))
}

fn range_slice<'a>(range: &Range, catalog: &'a Catalog) -> Slice<'a> {
    let details = [
        text("domain", range.domain, catalog),
        number("external id", range.external_id),
        number("unfinished", range.unfinished.then_some(1)),
    ];
    let details = details.into_iter().flatten().collect();
    Slice { details, ..span("range", catalog.name(range.name), range.start_ns, range.duration_ns) }
}

fn call_slice<'a>(call: &Call, catalog: &'a Catalog) -> Slice<'a> {
    let details = [
        number("status", call.status.filter(|&status| status != 0)),
        number("stream", catalog.get::<Track>(call.stream).map(|stream| stream.number)),
        number("event", call.event),
        number("captured as node", call.graph_node),
        number("external id", call.external_id),
        number("unfinished", call.status.is_none().then_some(1)),
    ];
    let arrow = (call.role.starts_work() && call.graph_node.is_none()).then_some(Arrow::Through(call.id.0));
    let details = details.into_iter().flatten().collect();
    Slice { arrow, details, ..span("call", catalog.name(call.name), call.start_ns, call.duration_ns) }
}

fn origin(key: &'static str, stack: StackId, stacks: &mut Stacks) -> Detail {
    (!stack.is_none()).then(|| {
        let node = stacks.resolve(stack);
        let (name, site) = (&stacks.function(stacks.origin(node)).name, stacks.site(stacks.origin(node)));
        let place = site.line.map(|line| format!(" ({}:{line})", site.file)).unwrap_or_default();
        (key, Value::Text(format!("{name}{place}")))
    })
}

fn wait_slice<'a>(wait: &Wait, catalog: &'a Catalog, stacks: &mut Stacks) -> Slice<'a> {
    let details = [
        Some(("kind", Value::Text(wait.kind.label().into()))),
        origin("in", wait.stack, stacks),
        text("path", wait.path, catalog),
        number("bytes", wait.bytes),
        number("object", wait.object),
        number("unfinished", wait.unfinished.then_some(1)),
    ];
    let details = details.into_iter().flatten().collect();
    Slice { details, ..span("wait", catalog.name(wait.name), wait.start_ns, wait.duration_ns) }
}

/// The two ends of the arrow from a waker. An arrow to the wait itself would point back in time, to its start.
fn wake_up(wait: &Wait, id: i64, stacks: &mut Stacks) -> [(TrackId, Slice<'static>); 2] {
    let end_ns = wait.start_ns.saturating_add(wait.duration_ns.max(0));
    let wakes = Slice {
        arrow: Some(Arrow::Through(id)),
        details: origin("in", wait.waker_stack, stacks).into_iter().collect(),
        ..instant("wake", "wakes", wait.woken_ns.map_or(end_ns, |ns| ns.min(end_ns)))
    };
    let woken = Slice { arrow: Some(Arrow::Ends(id)), ..instant("wake", "woken", end_ns) };
    [(wait.waker, wakes), (wait.track, woken)]
}

fn work_slice<'a>(work: &Work, catalog: &'a Catalog) -> Slice<'a> {
    let triple = |key, [x, y, z]: [i64; 3]| Some((key, Value::Text(format!("{x} x {y} x {z}"))));
    let (category, mut details) = match work {
        Work::Kernel(kernel) => {
            let shared =
                kernel.static_shared_bytes.zip(kernel.dynamic_shared_bytes).map(|(a, b)| a.saturating_add(b));
            let details = vec![
                triple("grid", [kernel.grid_x, kernel.grid_y, kernel.grid_z]),
                triple("block", [kernel.block_x, kernel.block_y, kernel.block_z]),
                number("registers", kernel.registers),
                number("shared bytes", shared),
                number("node", kernel.graph_node),
            ];
            ("kernel", details)
        }
        Work::Transfer(copy) => ("copy", vec![number("bytes", copy.bytes)]),
        Work::Memset(memset) => ("memset", vec![number("bytes", memset.bytes)]),
        Work::GraphRun(_) => ("graph", Vec::new()),
    };
    let innermost = catalog.labels(work.range_path()).next().unwrap_or_default();
    details.push(text(
        if innermost.estimated { "range (estimated)" } else { "range" },
        innermost.name,
        catalog,
    ));
    details.push(number("graph", work.graph()));
    // An id can start only one arrow, so a graph's nodes are chained from their launch in order of start.
    let is_node = work.graph().is_some() && !matches!(work, Work::GraphRun(_));
    let arrow =
        Some(work.launch().0).filter(|&id| id != 0).map(if is_node { Arrow::Through } else { Arrow::Ends });
    Slice {
        arrow,
        details: details.into_iter().flatten().collect(),
        ..span(category, work.label(catalog), work.start_ns(), work.duration_ns())
    }
}
