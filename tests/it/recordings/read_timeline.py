"""Prints the slices of a Perfetto trace as JSON, and fails on anything a viewer would drop."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import (
    Trace,
    TracePacket,
    TrackEvent,
)


@dataclass
class Sequence:
    track: int
    names: dict = field(default_factory=dict)
    stack: list = field(default_factory=list)
    time: int = 0


def slices_of(trace: Trace) -> list[dict]:
    sequences, tracks, slices = {}, {}, []
    for packet in trace.packet:
        if packet.HasField("track_descriptor"):
            assert packet.track_descriptor.uuid not in tracks
            tracks[packet.track_descriptor.uuid] = packet.track_descriptor.thread
        if packet.sequence_flags & TracePacket.SEQ_INCREMENTAL_STATE_CLEARED:
            defaults = packet.trace_packet_defaults.track_event_defaults
            sequences[packet.trusted_packet_sequence_id] = Sequence(defaults.track_uuid)
        if not packet.HasField("track_event"):
            continue
        sequence, event = (
            sequences[packet.trusted_packet_sequence_id],
            packet.track_event,
        )
        sequence.names.update(
            (it.iid, it.name) for it in packet.interned_data.event_names
        )
        assert packet.timestamp >= sequence.time
        sequence.time = packet.timestamp
        if event.type == TrackEvent.TYPE_SLICE_END:
            sequence.stack.pop()["end"] = packet.timestamp
            continue
        thread = tracks[sequence.track]
        slices.append(
            {
                "tid": thread.tid,
                "thread": thread.thread_name,
                "name": event.name or sequence.names[event.name_iid],
                "depth": len(sequence.stack),
                "start": packet.timestamp,
                "end": packet.timestamp,
            }
        )
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            sequence.stack.append(slices[-1])
    assert not any(sequence.stack for sequence in sequences.values())
    return slices


def main() -> None:
    trace = Trace.FromString(Path(sys.argv[1]).read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "there are fields that the schema does not know"
    print(json.dumps(slices_of(trace)))


if __name__ == "__main__":
    main()
