# The service, or a worker whose places need only NumPy. A device host needs its own drivers and frameworks.
FROM python:3.12-slim
COPY . /source
RUN pip install --no-cache-dir '/source[lab]' && rm -r /source \
    && useradd --create-home crossplace && install --directory --owner crossplace /data
USER crossplace
WORKDIR /data
ENTRYPOINT ["crossplace"]
