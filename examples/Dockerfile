# An image for one of the examples. From the repository's root:
#
#   docker build -f examples/Dockerfile --build-arg BIN=quickstart -t example.com/quickstart:1 .
#
# For an operator of your own, docs/tutorial.md has one.
FROM rust:1.95-trixie AS build
ARG BIN=quickstart
WORKDIR /src
COPY . .
RUN cargo build --release --locked --no-default-features --package operator-examples --bin "$BIN" \
    && cp "target/release/$BIN" /operator

# It has the C library, CA certificates and time zones, and no shell.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /operator /operator
USER 65532:65532
ENTRYPOINT ["/operator"]
CMD ["run"]
