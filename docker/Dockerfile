# From the top of the repository:
#   docker build -f docker/Dockerfile -t stapes .
#   docker build -f docker/Dockerfile -t stapes:cuda --target cuda .

FROM debian:bookworm-slim AS system
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 \
    && rm -rf /var/lib/apt/lists/*

FROM system AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv \
    && python3 -m venv /opt/stapes
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY export export
COPY models models
COPY service service
# Such as `refine`, or `refine,ray`.
ARG EXTRAS=""
RUN /opt/stapes/bin/pip install --no-cache-dir ".${EXTRAS:+[$EXTRAS]}"

# Both runtimes install the same module, so one has to go. CUDA and cuDNN come as wheels.
FROM build AS build-cuda
RUN /opt/stapes/bin/pip uninstall --yes onnxruntime \
    && /opt/stapes/bin/pip install --no-cache-dir "onnxruntime-gpu[cuda,cudnn]"

FROM system AS server
RUN useradd --uid 10001 --home-dir /cache --no-create-home stapes \
    && install --directory --owner stapes /cache
COPY docker/healthcheck.py /opt/healthcheck.py
ENV PATH=/opt/stapes/bin:/usr/bin:/bin \
    XDG_CACHE_HOME=/cache \
    ORT_DISABLE_TELEMETRY=1 \
    STAPES_HOST=0.0.0.0
USER 10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python3", "/opt/healthcheck.py"]
ENTRYPOINT ["stapes"]
CMD ["serve"]

FROM server AS cuda
COPY --from=build-cuda /opt/stapes /opt/stapes
ENV STAPES_DEVICE=cuda \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM server AS cpu
COPY --from=build /opt/stapes /opt/stapes
