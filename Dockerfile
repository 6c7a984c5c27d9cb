FROM rust:1.100-trixie AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --features kafka --root /usr/local && mkdir /data

FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /usr/local/bin/onceward /usr/local/bin/
COPY --from=build --chown=nonroot /data /data
WORKDIR /data
# No VOLUME: Docker would make an unnamed one, which passes for durable and is lost with the container.
ENV ONCEWARD_REQUIRE_VOLUME=true ONCEWARD_LOG_FORMAT=json PORT=7420
EXPOSE 7420
ENTRYPOINT ["onceward"]
CMD ["serve"]
