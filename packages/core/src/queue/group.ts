import { Heap, type HeapEntry } from '../deadline/heap';

/** A member is its own node in both orders, so joining and leaving allocate nothing. */
export interface Member<Self> extends HeapEntry {
  older: Self | undefined;
  newer: Self | undefined;
}

/** Waiters in two orders at once: as they joined, and by deadline. */
export class Group<One extends Member<One>> {
  oldest: One | undefined;
  newest: One | undefined;
  private readonly byDeadline = new Heap<One>();

  get earliest(): One | undefined {
    return this.byDeadline.first;
  }

  add(one: One): void {
    this.byDeadline.add(one);
    one.older = this.newest;
    if (this.newest) this.newest.newer = one;
    else this.oldest = one;
    this.newest = one;
  }

  remove(one: One): void {
    const { older, newer } = one;
    this.byDeadline.remove(one);
    // Or one that has left would keep all later ones from being collected.
    one.older = one.newer = undefined;
    if (older) older.newer = newer;
    else this.oldest = newer;
    if (newer) newer.older = older;
    else this.newest = older;
  }
}
