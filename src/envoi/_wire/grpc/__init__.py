"""A2A 1.0 as protobuf. It needs the `grpc` extra, so nothing imports it until gRPC is used."""
