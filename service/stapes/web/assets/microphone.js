// The microphone as blocks of 16-bit samples.

const CAUSES = {
  NotAllowedError: "The browser blocks the microphone. Allow it for this page and try again.",
  NotFoundError: "No microphone was found. Connect one, or open a file.",
  NotReadableError: "The microphone is in use by another program.",
};

/** Resolves to `{sampleRate, close}`. `onEnded` is called if the device goes away. */
export async function openMicrophone(onBlock, onEnded) {
  if (!navigator.mediaDevices) {
    throw new Error("Browsers give the microphone only to pages on HTTPS or localhost. Files still work.");
  }
  // The worklet loads first, so that no word is lost once the microphone is open.
  let context = await withWorklet(new AudioContext({ sampleRate: 16000 }));
  let track = null;
  const close = () => {
    track?.stop();
    if (context.state !== "closed") context.close();
  };
  try {
    const media = await navigator.mediaDevices.getUserMedia({
      audio: { channelCount: 1, echoCancellation: false, noiseSuppression: false },
    });
    [track] = media.getAudioTracks();
    track.onended = onEnded;
    let source;
    try {
      source = context.createMediaStreamSource(media);
    } catch {
      context.close(); // 16 kHz saves bandwidth, but some browsers cannot resample a microphone
      context = await withWorklet(new AudioContext());
      source = context.createMediaStreamSource(media);
    }
    const mono = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
    const capture = new AudioWorkletNode(context, "capture", mono);
    capture.port.onmessage = ({ data }) => track.readyState === "live" && onBlock(data);
    source.connect(capture);
    context.resume();
    return { sampleRate: context.sampleRate, close };
  } catch (error) {
    close();
    throw new Error(CAUSES[error.name] ?? `The microphone did not open: ${error.message}`);
  }
}

async function withWorklet(context) {
  await context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
  return context;
}
