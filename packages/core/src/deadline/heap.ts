/** An entry knows its place, which makes removal from the middle logarithmic. */
export interface HeapEntry {
  readonly at: number;
  /** Of two with the same `at`, the lower goes first. */
  readonly order?: number;
  index: number;
}

export function isBefore(one: HeapEntry, other: HeapEntry): boolean {
  return one.at < other.at || (one.at === other.at && (one.order ?? 0) < (other.order ?? 0));
}

/** A binary heap with the earliest `at` on top. */
export class Heap<Entry extends HeapEntry> {
  private readonly entries: Entry[] = [];

  get first(): Entry | undefined {
    return this.entries[0];
  }

  add(entry: Entry): void {
    this.siftUp(entry, this.entries.length);
  }

  remove(entry: Entry): void {
    const last = this.entries.pop() as Entry;
    if (last === entry) return;
    if (isBefore(last, entry)) this.siftUp(last, entry.index);
    else this.siftDown(last, entry.index);
  }

  private siftUp(entry: Entry, from: number): void {
    let index = from;
    while (index > 0) {
      const parentIndex = (index - 1) >> 1;
      const parent = this.entries[parentIndex] as Entry;
      if (!isBefore(entry, parent)) break;
      this.place(parent, index);
      index = parentIndex;
    }
    this.place(entry, index);
  }

  private siftDown(entry: Entry, from: number): void {
    const { entries } = this;
    let index = from;
    for (let left = 2 * index + 1; left < entries.length; left = 2 * index + 1) {
      let child = entries[left] as Entry;
      const right = left + 1 < entries.length ? entries[left + 1] : undefined;
      if (right && isBefore(right, child)) child = right;
      if (!isBefore(child, entry)) break;
      const childIndex = child.index;
      this.place(child, index);
      index = childIndex;
    }
    this.place(entry, index);
  }

  private place(entry: Entry, index: number): void {
    this.entries[index] = entry;
    entry.index = index;
  }
}
