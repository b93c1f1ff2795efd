// An app may run a transaction through the pool itself: `pool.query('BEGIN')`, and so on to the COMMIT.
// That works on a pool of one or on a quiet one, and test suites wrap each of their tests that way.
// Such a transaction is loose: it stays open between loans, and any borrower may write in it.
//
// So no borrower's deadline applies to its statements, since a cancel would undo the others' writes.
// Only the deadline under which it began ends it. Its COMMIT would be refused from then on, and later
// requests would write into a transaction that nobody commits.

import { withoutDeadline } from '../../core/src';
import type { Scope, ServedRequest, Watcher } from '../../core/src/resource';
import type { Link } from './link';
import { readText } from './text/dialect';
import type { Standing } from './text/effect';

export interface MayBeLoose extends Link {
  loose?: LooseTransaction | undefined;
}

/** The open ones, by the request that began them. */
const transactionsByRequest = new WeakMap<ServedRequest, Set<LooseTransaction>>();

export function hasLooseTransaction(request: ServedRequest | undefined): boolean {
  return !!request && !!transactionsByRequest.get(request)?.size;
}

/**
 * Call as a connection goes back to its pool, from a borrower in `scope`.
 *
 * @param before Where it stood before that borrower's last statement. Turning autocommit off there is
 * another way to begin, which lasts until it is turned on again.
 */
export function noteIfLoose(link: MayBeLoose, scope: Scope | undefined, before?: Standing): void {
  const isOpen = link.autocommits ? link.inTransaction : link.loose || before?.autocommits;
  if (!isOpen) return link.loose?.forget();
  // It may have written, and no COMMIT of its own need come to say so.
  scope?.request?.noteWrite('assumed');
  if (link.loose) return;
  link.loose = new LooseTransaction(link, scope);
  if (scope?.stopped) link.loose.onStop();
}

class LooseTransaction implements Watcher {
  constructor(
    private readonly link: MayBeLoose,
    private readonly begunIn: Scope | undefined,
  ) {
    begunIn?.watch(this);
    const request = begunIn?.request;
    if (!request) return;
    transactionsByRequest.set(request, (transactionsByRequest.get(request) ?? new Set()).add(this));
  }

  /** It is over once the connection is seen outside it, or a borrower begins one of its own. */
  onStatement(sql: string | undefined): void {
    const begins = readText(sql, this.link.dialect).some((one) => one.includes('begins'));
    if (this.link.autocommits && (begins || !this.link.inTransaction)) this.forget();
  }

  onStop(): void {
    const { link } = this;
    // A request that ends in time is stopped too, a grace later. It has left this open on purpose.
    if (!wasGivenUp(this.begunIn)) return;
    this.forget();
    if (link.lost) return;
    withoutDeadline(() => {
      link.reset(() => {});
      if (!link.autocommits) link.resumeAutocommit?.();
    });
  }

  forget(): void {
    const request = this.begunIn?.request;
    if (request) transactionsByRequest.get(request)?.delete(this);
    this.begunIn?.unwatch(this);
    this.link.loose = undefined;
  }
}

function wasGivenUp(innermost: Scope | undefined): boolean {
  let scope = innermost;
  while (scope && !scope.wasSeenExpired) scope = scope.parent;
  return scope !== undefined;
}
