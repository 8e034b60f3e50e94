FROM python:3.14-slim

# PyTorch's CPU build is several GB smaller. The GPU profile passes no options, and gets CUDA.
ARG TORCH_OPTIONS="--index-url https://download.pytorch.org/whl/cpu"

COPY constraints.txt /source/
RUN pip install --no-cache-dir --no-deps ${TORCH_OPTIONS} "$(grep '^torch==' /source/constraints.txt)"
COPY . /source
# pyjpegls is compiled.
RUN apt-get update && apt-get install -y --no-install-recommends g++ \
    && pip install --no-cache-dir -c /source/constraints.txt /source \
    && rm -r /source /var/lib/apt/lists \
    && useradd --uid 1000 dejascan \
    && install -d -m 700 -o dejascan /workspace

USER dejascan
ENV DEJASCAN_WORKSPACE=/workspace
VOLUME /workspace
EXPOSE 8080 11112
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/health')"]
ENTRYPOINT ["dejascan"]
CMD ["serve"]
