# See docs/operate/deploy.md.
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
# /image becomes the root of the final image.
RUN CGO_ENABLED=0 go build -trimpath -ldflags '-s -w' -o /image/usr/local/bin/stepkeep ./cmd/stepkeep
RUN install -D -m 0644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt && \
    echo 'stepkeep:x:65532:65532::/var/lib/stepkeep:/sbin/nologin' > /image/etc/passwd && \
    mkdir -p /volume/stepkeep

FROM scratch
COPY --from=build /image/ /
COPY --from=build --chown=65532:65532 /volume/ /var/lib/
USER 65532:65532
# The journal is one level down, so that a restore can be made beside it.
ENV PATH=/usr/local/bin STEPKEEP_DATA=/var/lib/stepkeep/journal STEPKEEP_LISTEN=127.0.0.1:7420 STEPKEEP_ADDR=127.0.0.1:7420
# The journal's witness goes here, since the user has no home.
ENV XDG_STATE_HOME=/var/lib/stepkeep
# Only containers that share this one's network can reach the port, and they run as other users.
ENV STEPKEEP_ALLOW_OTHER_USERS=true
VOLUME /var/lib/stepkeep
HEALTHCHECK --interval=10s --timeout=5s --start-period=1m CMD ["stepkeep", "health", "--timeout", "4s"]
ENTRYPOINT ["stepkeep"]
CMD ["serve"]
