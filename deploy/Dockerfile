# One image for the server and the sites. From the repository's root:
#   docker build --file deploy/Dockerfile --tag fedlung .
FROM python:3.11-slim-bookworm AS build

# PyPI's torch brings gigabytes of GPU libraries.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN python -m venv /opt/fedlung \
    && /opt/fedlung/bin/pip install --no-cache-dir --index-url "$TORCH_INDEX" torch==2.13.0

# Named one by one, so that no kit or scan that lies in the checkout gets into the image.
WORKDIR /source
COPY pyproject.toml README.md LICENSE __init__.py py.typed ./
COPY cli cli
COPY client client
COPY common common
COPY server server
COPY simulations simulations
RUN /opt/fedlung/bin/pip install --no-cache-dir .

FROM python:3.11-slim-bookworm
COPY --from=build /opt/fedlung /opt/fedlung
# Compose runs it as whoever owns the mounted folder, who has no account or home in here.
ENV PATH=/opt/fedlung/bin:$PATH HOME=/tmp USER=fedlung
USER 10001:10001
ENTRYPOINT ["fedlung"]
CMD ["--help"]
