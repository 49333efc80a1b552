"""Reading back what an agent logged."""

import struct
from collections import defaultdict
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event


def scalars(folder):
    """Tags to steps to values, read from TensorBoard's record format."""
    found = defaultdict(dict)
    for path in sorted(Path(folder).iterdir()):
        data = path.read_bytes()
        while data:
            (size,) = struct.unpack_from("<Q", data)
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            for value in event.summary.value:
                found[value.tag][event.step] = value.simple_value
    return found
