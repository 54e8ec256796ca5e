import { promisify } from "node:util";

import { fromBinary, toBinary } from "@bufbuild/protobuf";
import { Client as GrpcClient, credentials, Server, ServerCredentials } from "@grpc/grpc-js";
import { Client } from "stepkeep";

import { AttachRequestSchema, AttachResponseSchema } from "../dist/gen/stepkeep/v1/agent_pb.js";
import { quiet } from "./fixture.js";

const same = (bytes) => bytes;

/** A client whose calls pass through this process on their way to a sidecar, so that a test can see them. */
export class Tap {
  /** The calls of the shared stream, other than renewals, each as its request with its `kind` added. */
  calls = [];
  /** Counts the bytes of every request. */
  bytesSent = 0;
  /** What the tap makes the life of each permit. It is long, so that no test depends on the machine's speed. */
  permitMs = 60_000;
  /** Gets each call before the sidecar does, and may change it. */
  onCall = () => {};

  async start(t, target) {
    const sidecar = new GrpcClient(target, credentials.createInsecure(), { "grpc.enable_http_proxy": 0 });
    const server = new Server();
    const forward = (method, onRequest, onResponse) => {
      const path = `/stepkeep.v1.AgentService/${method}`;
      const handle = (near) => {
        const far = sidecar.makeBidiStreamRequest(path, same, same);
        near.on("data", (bytes) => {
          this.bytesSent += bytes.length;
          far.write(onRequest(bytes));
        });
        near.on("end", () => far.end());
        near.on("cancelled", () => far.cancel());
        far.on("metadata", (header) => near.sendMetadata(header));
        far.on("data", (bytes) => near.write(onResponse(bytes)));
        far.on("error", (error) => near.emit("error", error));
        far.on("end", () => near.end());
      };
      server.register(path, handle, same, same, "bidi");
    };
    forward("Attach", this.#noteCalls, this.#changePermits);
    forward("WriteBlob", same, same);
    forward("ReadBlob", same, same);

    const port = await promisify(server.bindAsync).call(server, "127.0.0.1:0", ServerCredentials.createInsecure());
    this.client = new Client(`127.0.0.1:${port}`, quiet);
    t.after(async () => {
      await this.client.close();
      server.forceShutdown();
      sidecar.close();
    });
    return this;
  }

  #noteCalls = (bytes) => {
    const batch = fromBinary(AttachRequestSchema, bytes);
    for (const { request } of batch.calls) {
      if (request.case === "renewLease" || request.case === "abandon") continue;
      const call = Object.assign(request.value, { kind: request.case });
      this.onCall(call);
      this.calls.push(call);
    }
    return Buffer.from(toBinary(AttachRequestSchema, batch));
  };

  #changePermits = (bytes) => {
    const batch = fromBinary(AttachResponseSchema, bytes);
    for (const { response } of batch.replies) {
      if (response.value?.permit) response.value.permit.ttlMillis = this.permitMs;
    }
    return Buffer.from(toBinary(AttachResponseSchema, batch));
  };
}
