// What the scripts in this folder get from Python, and the parts of the platform that TypeScript does not describe.

declare const SETTINGS: {
  real_time: boolean;
  horizon_ms: number;
  thin_chars: number;
  fake_images: boolean;
  blocked_sockets: string[];
  force_polyfill: boolean;
  mute_media: boolean;
  lazy_rounds: number;
};

interface StepOrders {
  /** Nothing that holds the render is in flight, so the clock may jump. */
  idle?: boolean;
  /** The network has also been silent since the previous report. */
  calm?: boolean;
  /** The page is probably waiting to try a request again. */
  owed?: boolean;
  /** A request has been answered since the previous report. */
  answered?: boolean;
  /** Whatever keeps the document from loading will never arrive. */
  abandon?: boolean;
}

interface StepReport {
  done: boolean;
  /** Changes whenever this realm ran a timer or sent a message. */
  activity: number;
  /** URLs of requests that nobody is waiting for. */
  unheeded: string[];
  [fact: string]: unknown;
}
