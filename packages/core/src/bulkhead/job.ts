import { now } from '../deadline/clock';
import { currentScope } from '../deadline/context';
import { Task } from '../deadline/task';
import type { Slots } from '../queue/slots';
import { type Holder, NestedWait, runAs } from './nesting';

/** A running function keeps half of the margin, so that a `catch` inside it comes first. */
const RUNNING_MARGIN_SHARE = 0.5;

/** One call of `bulkhead.run()`, from its wait to its result. */
export class Job<Result> extends Task {
  private nested: NestedWait | undefined;
  private holder: Holder | undefined;

  constructor(
    private readonly slots: Slots,
    private readonly fn: () => Result | PromiseLike<Result>,
    private readonly resolve: (result: Result) => void,
    private readonly reject: (reason: unknown) => void,
  ) {
    super(currentScope());
    this.keepContext();
  }

  get service(): string {
    return this.slots.name;
  }

  /** A step keeps no margin, and gives a task that fails at its timeout one turn for a fallback. */
  onStepOver(reason: Error): boolean {
    if (this.holder) return false;
    this.onStop(reason);
    return true;
  }

  protected override get mayWrite(): boolean {
    return this.request?.writes === true && this.request.graceMs > 0;
  }

  protected onBegin(): void {
    if (this.takeSlot(this.slots)) return this.onSlot();
    this.startMarginTimer();
    this.waitForSlot(this.slots);
    this.nested = NestedWait.begin(this.slots, this);
  }

  protected override onSlot(): void {
    this.nested?.cancel();
    if (this.stopIfWriteIsRefused()) return this.slot?.release();
    // `fn` cannot be interrupted, and may yet begin a write that its caller must not miss.
    if (this.mayWrite) this.cancelMarginTimer();
    else this.startMarginTimer(now(), RUNNING_MARGIN_SHARE);
    // Not this job: a socket that `fn` opens keeps its context, and would keep the result.
    const holder: Holder = (this.holder = { slots: this.slots, holding: true, error: undefined });
    const finish = (): void => {
      this.end();
      holder.holding = false;
      this.slot?.release();
    };
    this.noteSent();
    new Promise<Result>((resolve) => resolve(runAs(holder, this.fn))).then(
      (result) => {
        finish();
        this.resolve(result);
      },
      (error: unknown) => {
        finish();
        this.reject(error);
      },
    );
  }

  protected onGivenUp(error: Error): void {
    if (this.holder) this.holder.error = error;
    else this.nested?.onGivenUp();
    this.reject(error);
  }
}
