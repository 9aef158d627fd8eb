FROM python:3.14-slim AS build
WORKDIR /src
RUN python -m venv /opt/boxwright
COPY requirements.txt ./
RUN /opt/boxwright/bin/pip install --no-cache-dir --only-binary=:all: --requirement requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY app app
RUN /opt/boxwright/bin/pip install --no-cache-dir --no-deps . && /opt/boxwright/bin/pip check

FROM python:3.14-slim
COPY --from=build /opt/boxwright /opt/boxwright
ENV PATH=/opt/boxwright/bin:$PATH MPLCONFIGDIR=/tmp/matplotlib
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=10s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); assert c.getresponse().status == 200"]
CMD ["boxwright", "serve", "--host", "0.0.0.0"]
