"""Prints, as JSON, what readers that we did not write find.

other_readers.py duckdb RECORDING SQL    with each table as a view
other_readers.py perfetto TRACE          decoded by Perfetto's own schema
"""

import collections
import json
import sys
from pathlib import Path


def with_duckdb(recording, sql):
    import duckdb

    for name in {path.stem for path in Path(recording).glob("parts/*/*.parquet")}:
        duckdb.read_parquet(f"{recording}/parts/*/{name}.parquet").create_view(name)
    return duckdb.sql(sql).fetchall()


def with_perfetto(path):
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

    trace = Trace.FromString(Path(path).read_bytes())
    names, categories, tracks = {}, {}, {}
    spans, counts, arrows = collections.defaultdict(list), collections.Counter(), collections.defaultdict(list)
    for packet in trace.packet:
        names |= {entry.iid: entry.name for entry in packet.interned_data.event_names}
        categories |= {entry.iid: entry.name for entry in packet.interned_data.event_categories}
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            tracks[track.uuid] = track.name or track.thread.thread_name or track.process.process_name
        event = packet.track_event
        if event.type in [TrackEvent.TYPE_SLICE_BEGIN, TrackEvent.TYPE_INSTANT]:
            assert event.track_uuid in tracks and event.name_iid in names
            category = categories[event.category_iids[0]]
            counts[category] += 1
            spans[event.track_uuid].append([packet.timestamp, packet.timestamp])
            for flow in [*event.flow_ids, *event.terminating_flow_ids]:
                arrows[flow].append(category)
        elif event.type == TrackEvent.TYPE_SLICE_END:
            spans[event.track_uuid][-1][1] = packet.timestamp

    for on_track in spans.values():
        open_ends = []
        for start, end in sorted(on_track, key=lambda span: (span[0], -span[1])):
            while open_ends and open_ends[-1] <= start:
                open_ends.pop()
            assert not open_ends or end <= open_ends[-1], "slices on one track must nest"
            open_ends.append(end)
    linked = sum(chain.count("kernel") for chain in arrows.values() if chain[0] == "call")
    return {"counts": counts, "kernels_with_arrows": linked, "tracks": sorted(set(tracks.values()))}


print(json.dumps({"duckdb": with_duckdb, "perfetto": with_perfetto}[sys.argv[1]](*sys.argv[2:])))
