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
  const media = await navigator.mediaDevices
    .getUserMedia({ audio: { channelCount: 1, echoCancellation: false, noiseSuppression: false } })
    .catch((error) => {
      throw new Error(CAUSES[error.name] ?? `The microphone did not open: ${error.message}`);
    });
  const [track] = media.getAudioTracks();
  try {
    const source = connect(media);
    const { context } = source;
    await context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
    const capture = new AudioWorkletNode(context, "capture", {
      numberOfOutputs: 0,
      channelCount: 1,
      channelCountMode: "explicit",
    });
    capture.port.onmessage = ({ data }) => onBlock(data);
    track.onended = onEnded;
    await context.resume();
    source.connect(capture);
    const close = () => {
      capture.port.onmessage = null;
      track.stop();
      if (context.state !== "closed") context.close();
    };
    return { sampleRate: context.sampleRate, close };
  } catch (error) {
    track.stop();
    throw error;
  }
}

function connect(media) {
  // 16 kHz saves bandwidth, but some browsers cannot resample a microphone.
  const context = new AudioContext({ sampleRate: 16000 });
  try {
    return context.createMediaStreamSource(media);
  } catch {
    context.close();
    return new AudioContext().createMediaStreamSource(media);
  }
}
