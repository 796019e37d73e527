ARG BASE=python:3.11-slim
FROM ${BASE}
ARG EXTRAS=plot,private,delta,postgresql,excel,readstat

ENV PATH=/opt/dkde/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src

# The dependencies have a layer of their own, so that an edit to dkde does not fetch them again.
COPY pyproject.toml constraints.txt ./
RUN python -m venv /opt/dkde \
 && python -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
extras = [p['optional-dependencies'][name] for name in '${EXTRAS}'.split(',')]; \
print(*sum(extras, p['dependencies']), sep='\n')" > requirements.txt \
 && pip install --constraint constraints.txt --requirement requirements.txt

# The demo compiles what a default fit needs.
COPY . .
RUN pip install --constraint constraints.txt ".[${EXTRAS}]" \
 && install -m 644 deploy/prepare.py /opt/prepare.py \
 && NUMBA_CACHE_DIR=/opt/numba dkde demo --rows 100000 > /dev/null \
 && chmod -R a+rX /opt/numba

# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp dkde \
 && install -d -o dkde -g dkde -m 700 /tls /data /state /roster /prepare/ca \
    /prepare/tls/coordinator /prepare/tls/analyst \
    /prepare/tls/north /prepare/tls/east /prepare/tls/west \
    /prepare/data/north /prepare/data/east /prepare/data/west \
    /prepare/state/north /prepare/state/east /prepare/state/west

USER 10001:10001
WORKDIR /tmp

# Each container starts with a copy of the compiled code, to which it can add.
ENV NUMBA_CACHE_DIR=/tmp/numba
ENTRYPOINT ["sh", "-c", "cp -R /opt/numba /tmp && exec \"$@\"", "entrypoint"]
CMD ["dkde", "--help"]
