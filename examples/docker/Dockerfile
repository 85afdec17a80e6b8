# From the top of the repository: docker build -f examples/docker/Dockerfile -t transom .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path sidecar --root /out

FROM debian:bookworm-slim
# Transom needs the zones for SQL, and the authorities for a store behind TLS.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner 65532 --group 65532 /var/lib/transom
COPY --from=build /out/bin/transom /usr/local/bin/transom
ENV TRANSOM_DATA_DIR=/var/lib/transom
USER 65532:65532
EXPOSE 9190 8223 5532 9199
ENTRYPOINT ["transom"]
CMD ["serve"]
