# From the repository's root:
#   docker build -f deploy/Dockerfile -t plimsoll .
#   docker run --name llm --gpus all --shm-size 1g -p 8000:8000 -v plimsoll:/cache plimsoll serve MODEL
#   docker exec llm cat /cache/api-key    # the key that it made, unless you gave PLIMSOLL_API_KEY
# For the CPU alone, add --build-arg BUILD_IMAGE=ubuntu:24.04.
# This image's NCCL, 2.27, can do without the NUMA calls that containers forbid.
ARG BUILD_IMAGE=nvidia/cuda:12.9.1-devel-ubuntu24.04
# This image's glibc must be no older than the build image's. The chat's line editor also uses its terminfo files.
ARG RUN_IMAGE=ubuntu:24.04

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY . .
RUN ./dev bundle dist/image
# Of the whole toolkit, the worker needs only these two.
RUN ldd build/bin/plimsoll-worker-* | awk '/libcublasLt|libnccl/ {print $3}' | xargs -r cp -L -t dist/image/lib
RUN mkdir dist/cache

FROM ${RUN_IMAGE}
# NCCL loads these for InfiniBand and RoCE. Without them it joins hosts by TCP, and does not say so.
RUN apt-get update && apt-get install --yes --no-install-recommends libibverbs1 ibverbs-providers && rm -r /var/lib/apt/lists/*
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /source/dist/image /opt/plimsoll
COPY --from=build --chown=65532:65532 /source/dist/cache /cache
ENV PATH=/opt/plimsoll/bin:/usr/bin:/bin HF_HOME=/cache CUDA_CACHE_PATH=/cache/cuda XDG_CACHE_HOME=/cache
ENV PLIMSOLL_HOST=0.0.0.0 PLIMSOLL_MAKE_API_KEY=/cache/api-key
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532:65532
EXPOSE 8000 8001 8002
ENTRYPOINT ["plimsoll"]
CMD ["--help"]
