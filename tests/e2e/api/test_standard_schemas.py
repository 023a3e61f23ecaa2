"""The schemas of gRPC's standard services, which we declare ourselves, against gRPC's own clients'."""

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection_pb2

from tools.paths import BUILD


def declarations(file):
    """What each name means on the wire."""
    for message in file.message_type:
        for field in message.field:
            field.ClearField("json_name")  # protoc adds it, and Python's generated code does not
        message.ClearField("options")
    methods = {
        f"{service.name}.{m.name}": (m.input_type, m.client_streaming, m.output_type, m.server_streaming)
        for service in file.service
        for m in service.method
    }
    return {message.name: message for message in file.message_type} | methods


@pytest.mark.parametrize(
    ("module", "count"), [(health_pb2, 4), (reflection_pb2, 9)], ids=["health", "reflection"]
)
def test_what_we_serve_is_declared_as_grpc_declares_it(module, count):
    theirs = FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    served = FileDescriptorSet.FromString((BUILD / "generated" / "descriptors.pb").read_bytes())
    (ours,) = [declarations(file) for file in served.file if file.package == theirs.package]
    assert len(ours) == count
    assert ours == {name: declarations(theirs)[name] for name in ours}
