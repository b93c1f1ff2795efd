/** The waiting requests of each connection, which must start in the order in which they came. */
export class Pipelines<Request> {
  private readonly byConnection = new Map<object, Set<Request>>();

  first(connection: object): Request | undefined {
    return this.byConnection.get(connection)?.values().next().value;
  }

  add(connection: object, request: Request): void {
    this.byConnection.set(
      connection,
      (this.byConnection.get(connection) ?? new Set()).add(request),
    );
  }

  remove(connection: object, request: Request): void {
    const pipeline = this.byConnection.get(connection);
    pipeline?.delete(request);
    if (pipeline?.size === 0) this.byConnection.delete(connection);
  }
}
