FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY proxy proxy
ARG EXTRAS=all
# hadolint ignore=DL3013
RUN python -m venv /opt/pillion && /opt/pillion/bin/pip install --no-cache-dir ".[${EXTRAS}]"

FROM python:3.13-slim
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends nftables && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 8118 --no-create-home --shell /usr/sbin/nologin pillion \
    && install -d -o 8118 -g 8118 -m 700 /var/lib/pillion \
    && install -d -o 8118 -g 8118 /run/pillion
COPY --from=build /opt/pillion /opt/pillion
COPY deploy/image/sidecar.yaml /etc/pillion/sidecar.yaml
COPY deploy/image/rules /etc/pillion/rules
ENV PATH=/opt/pillion/bin:$PATH
WORKDIR /etc/pillion
USER 8118:8118
EXPOSE 8118 8119
ENTRYPOINT ["pillion"]
CMD ["run"]
