# docker build -f docker/render.Dockerfile -t shadeforge-render .
FROM debian:13-slim

COPY scripts/install-system-packages /tmp/
RUN /tmp/install-system-packages python render && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 shadeforge
COPY . /src
RUN /src/docker/install-shadeforge /src torch lpips tensorboard

# The NVIDIA runtime mounts OptiX's library only for "graphics".
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics \
    PATH=/opt/shadeforge/bin:$PATH
USER 1000
WORKDIR /home/shadeforge
CMD ["shadeforge", "--help"]
