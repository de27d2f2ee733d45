// Updating the outputs of the cells that show a run. banner_outputs.py describes their forms.
//
// The kernel cannot always do this, because display ids survive neither a page reload nor a kernel
// restart. Only JupyterLab and Notebook 7 give a widget access to the notebook's model.

function createOutput(mimeBundle, metadata) {
  return { output_type: "display_data", data: mimeBundle, metadata: { wad_magic: metadata } };
}

/** Return the cell's `outputs`, the `index` in them and the `metadata` of each output of `run`. */
function findRunOutputs(run) {
  const runOutputs = [];
  for (const { outputs } of run.context?.model?.cells ?? []) {
    for (let index = 0; index < outputs?.length; index++) {
      const metadata = outputs.get(index).metadata.wad_magic;
      if (metadata?.episode === run.outputs.metadata.episode) {
        runOutputs.push({ outputs, index, metadata });
      }
    }
  }
  return runOutputs;
}

/** Return a listener that calls `updateOutputs` whenever the form or the banner's cell changes. */
function createOutputUpdater(run) {
  let appliedKey;
  return () => {
    const { metadata } = run.outputs;
    const currentForm = run.mode === "disconnected" ? "gone" : metadata.form;
    const key = `${currentForm} ${metadata.shown}`;
    if (!run.isClosed && key !== appliedKey) {
      appliedKey = key;
      updateOutputs(run, currentForm);
    }
  };
}

/** Set the most recently shown output of `run` to `currentForm`, and the others to "line". */
function updateOutputs(run, currentForm) {
  const { metadata: bannerMetadata, forms } = run.outputs;
  const runOutputs = findRunOutputs(run);
  const lastShownTime = Math.max(...runOutputs.map(({ metadata }) => metadata.shown));
  for (const { outputs, index, metadata } of runOutputs) {
    const form = metadata.shown === lastShownTime ? currentForm : "line";
    const isFromNewerBanner = metadata.opened > bannerMetadata.opened;
    const isUpToDate = metadata.opened === bannerMetadata.opened && metadata.form === form;
    if (isFromNewerBanner || isUpToDate) {
      continue;
    }
    // Empty text first disposes of the old renderer, which may be about to show "model not found".
    for (const mimeBundle of [{ "text/plain": "" }, forms[form]]) {
      const newMetadata = { ...bannerMetadata, form, shown: metadata.shown };
      outputs.set(index, createOutput(mimeBundle, newMetadata));
    }
  }
}

/**
 * Make the notebook save text in place of the widget of `run`.
 *
 * A saved widget would show "model not found" in a copy of the notebook, or after its kernel exits.
 */
function patchNotebookSerializer(run) {
  const notebook = run.context?.model;
  if (!notebook) {
    return;
  }

  function replaceLiveOutput(output) {
    const metadata = output.metadata?.wad_magic;
    if (metadata?.episode === run.outputs.metadata.episode && metadata.form === "live") {
      return createOutput(run.outputs.forms.saved, { ...metadata, form: "saved" });
    }
    return output;
  }

  const originalToJSON = notebook.toJSON;
  notebook.toJSON = () => {
    const serializedNotebook = originalToJSON.call(notebook);
    for (const cell of serializedNotebook.cells) {
      cell.outputs &&= cell.outputs.map(replaceLiveOutput);
    }
    return serializedNotebook;
  };
}
