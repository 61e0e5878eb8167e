ARG BASE=python:3.13-slim

FROM ${BASE} AS build
WORKDIR /source
COPY requirements.lock ./
RUN python3 -m venv /opt/adclick && /opt/adclick/bin/pip install --no-cache-dir -r requirements.lock
COPY pyproject.toml README.md ./
COPY app app
RUN /opt/adclick/bin/pip install --no-cache-dir --no-deps .

FROM ${BASE}
# Any user may write to /data, so that --user works. adclick makes its folder there private.
RUN useradd --uid 10001 adclick && install -d -o adclick /models && install -d -m 1777 /data
COPY --from=build /opt/adclick /opt/adclick
ENV PATH=/opt/adclick/bin:$PATH \
    ADCLICK_HOST=0.0.0.0 \
    ADCLICK_MODELS=/models \
    ADCLICK_DATA_DIR=/data/adclick-data \
    MPLCONFIGDIR=/tmp/matplotlib
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=3s --start-period=30s CMD ["python3", "-c", \
    "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.getenv('ADCLICK_PORT', 8000))); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["adclick"]
CMD ["serve"]
