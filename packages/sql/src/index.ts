// The contract of docs/databases.md, for any SQL driver and any pool.
//
// A `Lender` stands in front of a `Source` of connections. Each that it lends is in a `Loan`, which
// runs the borrower's `Statement`s. A `Driver` gives each connection a `Session`, which knows how to
// cancel, how to reset and how to read the server's replies.

export { bindIfCallback } from './bind';
export { outcomeUnknown, unsupported } from './errors';
export { type Answer, type Deferred, type Driver, Lender, type Source } from './lender';
export type { Cancel, CancelFate, Link } from './link';
export type { Loan, Release, Session } from './loan';
export { markPatched, type Method, methodUnder } from '../../core/src/resource';
export { type Issuer, type Runner, Statement } from './statement';
export type { Traits } from './text/dialect';
export { MYSQL } from './text/mysql';
export { POSTGRES } from './text/postgres';
