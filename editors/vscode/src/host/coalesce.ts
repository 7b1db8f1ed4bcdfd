/**
 * Makes a refresh that may be asked for at any rate. One runs at a time, and the last request is always followed by
 * a run. A failure is dropped: what a refresh shows stays as it was until the next one.
 */
export function coalesce(refresh: () => Promise<void>): () => void {
  let isRunning = false;
  let isDue = false;
  return async () => {
    isDue = true;
    if (isRunning) return;
    isRunning = true;
    while (isDue) {
      isDue = false;
      await refresh().catch((error) => console.warn("Threadkeep could not refresh:", error));
    }
    isRunning = false;
  };
}
