import type { Subject } from '../contract';

/** A transaction as an app writes one by hand, for a driver that only lends connections. */
export function transactionOn(borrow: NonNullable<Subject['borrow']>): Subject['transaction'] {
  return async (work) => {
    const client = await borrow();
    try {
      await client.query('BEGIN');
      await work(client.query);
      await client.query('COMMIT');
    } catch (error) {
      await client.query('ROLLBACK');
      throw error;
    } finally {
      client.release();
    }
  };
}
