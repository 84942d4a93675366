# From the top directory: docker build -f deploy/Dockerfile -t streamhmm .
FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/streamhmm && /opt/streamhmm/bin/pip install --no-cache-dir '/source[cluster]'
RUN NUMBA_CPU_NAME=generic /opt/streamhmm/bin/python /source/deploy/image/warm.py

FROM python:3.12-slim
COPY --from=build /opt/streamhmm /opt/streamhmm
RUN install -d -o 10001 -g 10001 /var/lib/streamhmm
ENV NUMBA_CPU_NAME=generic STREAMHMM_STATE_DIR=/var/lib/streamhmm STREAMHMM_HTTP__LISTEN=0.0.0.0:9877
ENV PATH=$PATH:/opt/streamhmm/bin
USER 10001:10001
VOLUME /var/lib/streamhmm
EXPOSE 9877
HEALTHCHECK --start-period=30s \
    CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:9877/readyz')"]
ENTRYPOINT ["/opt/streamhmm/bin/streamhmm"]
CMD ["run", "/etc/streamhmm/streamhmm.yaml"]
