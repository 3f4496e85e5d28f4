# unwedge's CI does not build this file, so try the image before you rely on it.
FROM rust:1.95-bookworm AS build
{{copy}}
WORKDIR /operator
COPY . .
RUN cargo build --release

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /operator/target/release/parcels /parcels
USER 65532
ENTRYPOINT ["/parcels"]
