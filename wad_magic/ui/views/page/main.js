// The widget's entry point for anywidget.
//
// banner.py concatenates the scripts of this directory, sorted by name, into one module. They
// therefore share one scope and need no imports, but a top-level initializer must not use a
// constant or class of another file.
//
// A component is an object with an `element` and an `updateElement` function that re-renders it.

const REFRESH_INTERVAL_MS = 250;

export default function createWidget() {
  let run;
  return {
    initialize({ model }) {
      run = new RunClient(model);
      const statusBars = createStatusBars(run);
      run.listeners.add(statusBars.updateElement);
      run.listeners.add(createOutputUpdater(run));
      patchNotebookSerializer(run);
      const timer = setInterval(() => {
        run.notifyListeners();
        if (run.mode === "ended" || run.isClosed) {
          clearInterval(timer);
        }
      }, REFRESH_INTERVAL_MS);
      return () => {
        clearInterval(timer);
        statusBars.removeElements();
      };
    },
    render({ el: container }) {
      const banner = createBanner(run);
      container.append(banner.element);
      run.bannerElement = banner.element;
      run.listeners.add(banner.updateElement);
      banner.updateElement();
      return () => run.listeners.delete(banner.updateElement);
    },
  };
}
