// The part of DBOS that the worker uses, so that `make lint` can check types without installing it.
// The benchmark compiles the worker against DBOS's own types.

declare module "@dbos-inc/dbos-sdk" {
  export const DBOS: {
    setConfig(config: { name: string; applicationVersion: string; systemDatabaseUrl: string; logLevel: string }): void;
    launch(): Promise<void>;
    shutdown(): Promise<void>;
    registerWorkflow<F>(workflow: F, config: { name: string }): F;
    withNextWorkflowID<T>(id: string, start: () => Promise<T>): Promise<T>;
    runStep<T>(step: () => Promise<T>, config: { name: string }): Promise<T>;
  };
}
