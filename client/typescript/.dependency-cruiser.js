// Imports go one way. `make lint` checks that, and counts `import type` and `import()` too.

/** The folders of src, from the bottom up. A layer may import only those before it. */
const layers = [
  "gen", // the generated protobuf messages
  "base", // errors, limits and abort signals
  "values", // values and errors in their recorded form
  "transport", // the connection to the sidecar
  "execution", // the state of one run of a workflow function
  "steps", // the life of one step
  "api", // what index.ts exports
  "llm", // what llm.ts exports
];

export default {
  forbidden: [
    { name: "no-cycles", severity: "error", from: {}, to: { circular: true } },
    ...layers.map((layer, i) => ({
      name: `${layer}-imports-only-lower-layers`,
      severity: "error",
      from: { path: `^src/${layer}/` },
      to: { path: "^src/", pathNot: `^src/(${layers.slice(0, i + 1).join("|")})/` },
    })),
  ],
  options: { includeOnly: "^src/", tsPreCompilationDeps: true },
};
