# docker build -f docker/train.Dockerfile -t shadeforge-train .
FROM debian:13-slim

# torch.compile needs a compiler and Python's headers. torch brings its own CUDA libraries.
COPY scripts/install-system-packages /tmp/
RUN /tmp/install-system-packages python g++ python3-dev && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 shadeforge
COPY . /src
RUN /src/docker/install-shadeforge /src bpy

ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PATH=/opt/shadeforge/bin:$PATH
USER 1000
WORKDIR /home/shadeforge
CMD ["shadeforge", "--help"]
