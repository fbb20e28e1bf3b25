# An image with Aliquot in /usr/local. Both stages have the same base, since the program needs its glibc.

ARG BASE=debian:12-slim

FROM ${BASE} AS build
WORKDIR /source
COPY . .
RUN ./dev build system && cmake --install build-system --prefix /installed

FROM ${BASE}
LABEL org.opencontainers.image.title="Aliquot" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /installed /usr/local
# NVIDIA's container toolkit then mounts both libcuda and NVML.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENTRYPOINT ["aliquot"]
CMD ["--help"]
