"""Every setting, declared once. The config, its checks and docs/settings.md all come from here."""

import dataclasses
import math
import re
from typing import Any

from jax_privacy.settings import conditions as when
from jax_privacy.settings.rules import (
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    SCHEDULE,
    SHORT_TEXT,
    Rule,
    between,
    is_transformation,
    label_columns,
    numbers,
    one_of,
)

# These are listed again here, so that a mistake is reported without waiting for JAX.
DATA_NAMES = ("auto", "sample", "mnist", "fashion_mnist", "cifar10", "cifar100", "svhn", "imagenet",
              "places365", "npz", "folder", "csv", "arrays")  # fmt: skip
MODEL_NAMES = ("wrn", "cnn", "nf_resnet", "scattering", "linear", "filter_bank")
CLIPPING_RULES = ("flat", "automatic", "per_layer")
OPTIMIZERS = ("sgd", "adam", "adamw", "radam", "yogi", "rmsprop", "adagrad", "adadelta")
SCHEDULES = ("constant", "cosine", "linear", "step")
FITS = ("crop", "pad", "stretch")
CONV_PATHS = ("auto", "winograd", "patches", "xla", "cudnn")

# Where each choice of privacy.solve_for keeps its value.
SOLVED_FIELDS = {
    "noise_multiplier": "privacy.noise_multiplier",
    "steps": "training.steps",
    "batch_size": "training.batch_size",
    "epsilon": "privacy.epsilon",
}

# Where a user adds settings: for the hooks, and for model.function.
OPTIONS = ("options.", "model.options.")


@dataclasses.dataclass(frozen=True)
class Setting:
    name: str
    default: Any
    # In Markdown, with links from docs/.
    help: str
    rule: Rule | None = None
    # Its type, where the default does not show that.
    kind: type | None = None
    # It changes only speed, memory, logging or bookkeeping, so it may differ when a run resumes.
    may_change: bool = False
    # Unless all of these hold, it has no effect.
    needs: tuple[when.Condition, ...] = ()


_TOP = (
    Setting(
        "seed",
        0,
        "Sets the initial weights, a filter bank's among them, and nothing else",
        between(0, 2**32 - 1),
    ),
)
_DATA = (
    Setting(
        "data.name",
        "auto",
        "`auto` tells it from `data.path`, and with none is the `sample`. Otherwise "
        "a [source](data.md#sources): a benchmark, `tfds:NAME`, `npz`, `folder`, or `csv` for "
        "any table",
        (
            lambda name: name in DATA_NAMES or bool(re.fullmatch(r"tfds:\w[\w/.:-]*", name)),
            f"one of {', '.join(DATA_NAMES)}, or tfds:NAME",
        ),
    ),
    Setting("data.path", "", "Its file or folder"),
    Setting(
        "data.train_split", "train", "A [split or slice](data.md#splits), such as `train[:45000]`"
    ),
    Setting(
        "data.eval_split", "auto", "The same, or `none`. `auto` is `test`, else `val`, else none"
    ),
    Setting(
        "data.eval_half",
        0,
        "1 or 2 scores only that half of the split's records, as a "
        "[search](sweeps.md#choosing-a-model) does. 0 scores all",
        one_of(0, 1, 2),
    ),
    Setting(
        "data.shadow",
        0,
        "Set by [`attack`](methods.md#attacking-a-model): the number of a shadow model, which "
        "trains on a mixture of both splits and is not releasable",
        NOT_NEGATIVE,
    ),
    Setting(
        "data.holdout",
        0.1,
        "The share of the records that becomes `test` when the data has no splits",
        between(0, 1),
    ),
    Setting(
        "data.num_examples",
        None,
        "A declared N, such as a round number. It fixes the sampling rate, and keeps the true "
        "count private at no cost",
        between(1, 10**12),
        kind=int,
    ),
    Setting(
        "data.image_size",
        0,
        "The side that images are scaled to: at most 4,096, and past 2,048 at most twice their "
        "own. 0 keeps their size, which must then be the same for all",
        between(0, 4096),
    ),
    Setting(
        "data.loaded_size",
        0,
        "A larger side to scale to first. Training crops `image_size` from it at random, and "
        "evaluation at the centre",
        between(0, 4096),
    ),
    Setting(
        "data.channels",
        0,
        "1 or 3. 0 is the pretrained model's, else the arrays' own, and 3 for image files",
        one_of(0, 1, 3),
    ),
    Setting(
        "data.mean",
        (),
        "Per channel, for pixels in [0, 1]. Empty is the pretrained model's, else the "
        "benchmark's, else 0.5",
        numbers(math.isfinite, "a finite number for each channel"),
    ),
    Setting(
        "data.std",
        (),
        "Likewise, else 0.25. Do not measure either on private images",
        numbers(POSITIVE[0], "a positive number for each channel"),
    ),
    Setting(
        "data.classes",
        (),
        "The class names, in order. Empty takes them from the data, and refuses [any that is "
        "rare or looks like an id](privacy.md#the-classes). A list also settles any "
        "[doubt](data.md#what-is-refused) about them",
        (
            lambda names: len({str(name) for name in names}) == len(names) != 1,
            "two or more different names",
        ),
    ),
    Setting(
        "data.public",
        None,
        "Whether diagnostics may leave `private/`, and evaluation may overlap training. Public "
        "data also keeps its copies. By default, true only for a [recognised "
        "benchmark](data.md#public-benchmarks)",
        kind=bool,
    ),
    Setting(
        "data.group_column",
        "",
        "The column, or DICOM's field, that says [whose each image is](data.md#people). Empty "
        "uses one that plainly names a person. `none` is your word that each image is of a "
        "different person. Arrays' own groups are always used, and this only names them",
    ),
    Setting(
        "data.group_pattern",
        "",
        "A regular expression whose first group, in an image's path, is the person",
        (
            lambda pattern: not pattern or re.compile(pattern).groups > 0,
            "a regular expression with the person in its first group, such as (patient[0-9]+)",
        ),
    ),
    Setting(
        "data.shared_images",
        "",
        "What one image under two ids means: `same_person` joins those ids, and "
        "`different_people` keeps them apart. Empty refuses such data",
        (
            lambda word: word in ("", "same_person", "different_people"),
            "same_person or different_people",
        ),
    ),
    Setting(
        "data.path_column",
        "path",
        "A [table](data.md#tables)'s column of paths, folders or ids. If there is no `path`, it is "
        "the one column that names images",
        (lambda name: bool(name.strip()), "a column's name"),
    ),
    Setting(
        "data.label_column",
        "label",
        "Its column of labels, found likewise. "
        "[Several names](data.md#several-labels), such as `Edema,Mass`, "
        "are several labels",
        (
            lambda names: bool(label_columns(names)) and all(label_columns(names)),
            "a column's name, or several",
        ),
        kind=object,
    ),
    Setting("data.label_separator", "", "What stands between several labels in one cell"),
    Setting(
        "data.exclusive",
        None,
        "Whether rows or columns of labels are [one class for each image](data.md#several-labels). "
        "Unset, they are if every image has exactly one",
        kind=bool,
    ),
    Setting(
        "data.slices",
        None,
        "How many slices stand for a [volume](data.md#volumes). Unset, it is 3 if the data has "
        "volumes. 0 takes each file of a DICOM series for an image of its own",
        between(0, 64),
        kind=int,
    ),
    Setting(
        "data.split_column",
        "split",
        "Its column of splits. Under this default name it may be absent. Empty uses none",
    ),
    Setting(
        "data.image_folder",
        "",
        "Where its paths start from, if not its own folder. Bare names are also looked for "
        "below it",
    ),
    Setting(
        "data.encoding",
        "",
        "A CSV file's encoding, such as `cp1250`. Empty is Unicode, or else Windows-1252",
        (
            lambda name: not name or "a".encode(name) != b"",
            "the name of a text encoding, such as utf-8, cp1250 or shift_jis",
        ),
    ),
    Setting(
        "data.window",
        (),
        "[The values that become black and white](data.md#deep-images), in the file's own "
        "units, such as `0,4095`",
        (
            lambda ends: (
                not ends or (len(ends) == 2 and -1e30 < float(ends[0]) < float(ends[1]) < 1e30)
            ),
            "the values that become black and white, the lower first, such as 0,4095",
        ),
    ),
    Setting(
        "data.stretch",
        False,
        "Reads a deep image that has no window over its own range, as suits MRI. Otherwise it "
        "is refused",
    ),
    Setting("data.ignore_arrays", (), "The arrays of an npz that are not to be read"),
    Setting(
        "data.fit",
        "crop",
        "For images of other proportions: `crop` to the centre, `pad` with black, or `stretch`",
        one_of(*FITS),
        needs=(when.RESIZING,),
    ),
    Setting(
        "data.report_by",
        (),
        "A table's columns to break the [scores](own-images.md#scores) down by, such as `sex,age`",
        may_change=True,
    ),
    Setting(
        "data.report_values",
        (),
        "The values of those columns that a release may name, as `sex:female,sex:male`. A column "
        "with none here has its own, and is refused if any is rare",
        (lambda values: all(":" in str(x) for x in values), "a list such as sex:female,sex:male"),
        may_change=True,
    ),
    Setting(
        "data.cache",
        "",
        "A folder in which [features are kept](performance.md#cached-features) for other runs. "
        "Empty is the user's cache for public data; private data's then end with the run. `none` "
        "keeps them in the run's folder",
        may_change=True,
    ),
    Setting(
        "data.images_per_group",
        8,
        "The most images of one group in one update, drawn afresh each time. A smaller group "
        "costs as much",
        between(1, 4096),
    ),
)
_TASK = (
    Setting(
        "task.level",
        "image",
        "`group` gives [one answer for each patient](own-images.md#one-answer-for-each-patient), "
        "and sets the thresholds and the scores by those",
        one_of("image", "group"),
    ),
    Setting(
        "task.balance",
        False,
        "[Weighs common classes down](own-images.md#rare-classes), calibrates the "
        "probabilities, and sets thresholds for balanced accuracy",
    ),
    Setting(
        "task.sensitivity",
        0.0,
        "Calibrates, and sets each threshold to find this share of the positives. For two "
        "classes, or several labels. 0 is off",
        FRACTION,
    ),
    Setting(
        "task.positive_class",
        "",
        "Which of two classes that is. Empty is the one beside a name such as `normal`, "
        "`benign` or `no finding`. Failing that, `task.sensitivity` is refused, and the scores "
        "take the first if its share is under 40%, or else the second",
    ),
    Setting(
        "task.label_smoothing",
        0.0,
        "The share of each target that is spread evenly over the answers",
        FRACTION,
    ),
    Setting(
        "task.loss",
        None,
        "[Your own loss](methods.md#hooks), set in a config file",
        (callable, "a function of (logits, targets)"),
        kind=object,
    ),
)
_AUGMENT = (
    Setting(
        "augment.multiplicity",
        1,
        "K, the views of each image that are averaged before clipping",
        between(1, 4096),
        needs=(when.RANDOM_VIEWS,),
    ),
    Setting(
        "augment.crop_padding", 0, "Pixels of symmetric padding before a random crop", NOT_NEGATIVE
    ),
    Setting(
        "augment.flip",
        False,
        "Mirrors each view with probability ½. Views alternate, so two are an image and its "
        "mirror image",
    ),
    Setting(
        "augment.mixup",
        0,
        "Further views, each a mixture of two of that image's own (Bao et al. 2023)",
        between(0, 4096),
    ),
    Setting(
        "augment.function",
        None,
        "[Your own augmentation](methods.md#hooks), applied last",
        (callable, "a function of (views, key)"),
        kind=object,
    ),
)
_MODEL = (
    Setting(
        "model.name",
        "wrn",
        "`wrn`, `cnn` (Tramèr and Boneh's, grey or colour), `nf_resnet`, `scattering`, "
        "[`filter_bank`](results.md#cifar-10-with-no-outside-data), or `linear` on pixels or "
        "[feature vectors](data.md#arrays)",
        one_of(*MODEL_NAMES),
        needs=when.BUILT_IN,
    ),
    Setting(
        "model.depth",
        16,
        "The WRN's depth: 10, 16, 22, 28, … up to 1,000",
        (
            lambda depth: 10 <= depth <= 1000 and depth % 6 == 4,
            "6n + 4: 10, 16, 22, 28, … up to the limit of 1,000",
        ),
        needs=when.network("wrn"),
    ),
    Setting(
        "model.width",
        4,
        "The WRN's width factor, up to 128. A filter bank has 64 × this in its second layer, up "
        "to 64",
        between(1, 128),
        needs=when.network("wrn", "filter_bank"),
    ),
    Setting(
        "model.group_norm",
        True,
        "GroupNorm in the WRN, or on scattering features",
        needs=when.network("wrn", "scattering"),
    ),
    Setting("model.weight_standardisation", True, "In the WRN", needs=when.network("wrn")),
    Setting(
        "model.classifier",
        "linear",
        "On scattering features: `linear` or `cnn`",
        one_of("linear", "cnn"),
        needs=when.network("scattering"),
    ),
    Setting(
        "model.fine_scale",
        False,
        "Adds scattering features at half the image's size",
        needs=when.network("scattering"),
    ),
    Setting(
        "model.grid",
        4,
        "A filter bank's features are averaged in this many cells down and across",
        between(1, 8),
        needs=when.network("filter_bank"),
    ),
    Setting(
        "model.symmetric",
        False,
        "Gives an image and its mirror image the same filter-bank features. Not for digits or text",
        needs=when.network("filter_bank"),
    ),
    Setting(
        "model.feature_statistics",
        "none",
        "Measured privately before training, and paid for in ε. It needs one host. `mean` "
        "centres them. `channel` standardises each channel of scattering features. `whiten` "
        "centres and decorrelates a backbone's or a filter bank's",
        one_of("none", "mean", "channel", "whiten"),
        needs=(when.NO_FUNCTION, when.FIXED_FEATURES),
    ),
    Setting(
        "model.normalise_features",
        False,
        "Gives a backbone's features mean 0 and length 1 before a new head",
        needs=(when.NO_FUNCTION, when.FIXED_FEATURES, when.NO_STATISTICS),
    ),
    Setting(
        "model.function",
        None,
        "[Your own model](methods.md#your-own-model), in Haiku, Flax or Equinox. "
        "`model.options` holds its keyword arguments",
        (callable, "a Haiku function of (images, num_classes)"),
        kind=object,
    ),
    Setting(
        "model.weights",
        "",
        "[Pretrained weights](own-images.md#pretrained-weights). They bring their architecture, "
        "in place of `name`, `depth` and `width`",
    ),
    Setting(
        "model.weights_are_public",
        False,
        "Your word that a file of [your own weights](methods.md#your-own-weights) was made "
        "without private data",
        needs=(when.ARRAYS,),
    ),
    Setting(
        "model.load",
        "all",
        "Which of the model's weights come from that file: `all`, or patterns as in "
        "`model.trainable`",
        needs=(when.OWN_WEIGHTS,),
    ),
    Setting(
        "model.new_head",
        None,
        "True starts the head from zero, and false keeps one whose classes are only numbered. "
        "Unset, it is kept if it names the same classes",
        kind=bool,
        needs=(when.PRETRAINED,),
    ),
    Setting(
        "model.trainable",
        "all",
        "`all`, `head`, or shell patterns over weight names, such as `head,layer4`",
    ),
    Setting(
        "model.lora_rank",
        0,
        "Trains the pretrained matrices and filters among those by "
        "[LoRA](own-images.md#more-than-the-head) of this rank. 0 is off",
        NOT_NEGATIVE,
    ),
)
_PRIVACY = (
    Setting(
        "privacy.mode",
        "private",
        "`private`; `clip_only` and `none` add no noise, so ε is infinite",
        one_of("private", "clip_only", "none"),
    ),
    Setting(
        "privacy.solve_for",
        "noise_multiplier",
        "What is computed from the rest: `noise_multiplier`, `steps`, `batch_size` or "
        "`epsilon`. A flag that sets the computed value is an error",
        one_of(*SOLVED_FIELDS),
    ),
    Setting(
        "privacy.epsilon",
        8.0,
        "The budget",
        (POSITIVE[0], "positive and finite (privacy.mode=clip_only adds no noise)"),
        needs=(when.NOISE,),
    ),
    Setting(
        "privacy.delta",
        None,
        "Unset, it is 1e-5; or for over 90,000 private records, the largest power of ten that "
        "is at most 0.9/N",
        (lambda delta: 0 < delta < 1, "above 0 and below 1, and should be below 1/N"),
        kind=float,
    ),
    Setting(
        "privacy.noise_multiplier", 1.0, "σ, from 0.01 to 1e7", NOT_NEGATIVE, needs=(when.NOISE,)
    ),
    Setting(
        "privacy.noise_schedule",
        "",
        "[Multiples of σ from given updates](methods.md#schedules), such as `100:1.5,250:0.5`",
        SCHEDULE,
        needs=(when.NOISE,),
    ),
    Setting(
        "privacy.clip_norm",
        1.0,
        "C, from 1e-9 to 1e9. A gradient is divided by max(C, its norm), so C does not scale "
        "the step",
        POSITIVE,
        needs=(when.CLIPPING, when.NOT_AUTOMATIC),
    ),
    Setting(
        "privacy.clip_quantile",
        0.0,
        "C starts at `clip_norm`, and [follows this quantile](methods.md#adaptive-clipping) of the "
        "gradients' norms. 0 is off",
        FRACTION,
        needs=(when.CLIPPING,),
    ),
    Setting(
        "privacy.clipping",
        "flat",
        "`automatic` divides a gradient by its norm plus 0.01, so C has no effect (Bu et al. "
        "2023). `per_layer` cuts each of L layers to C/√L",
        one_of(*CLIPPING_RULES),
        needs=(when.CLIPPING,),
    ),
    Setting(
        "privacy.clip_function",
        None,
        "[Your own rule](methods.md#hooks), applied before that one",
        (callable, "a function of one record's gradient"),
        kind=object,
    ),
    Setting(
        "privacy.bands",
        1,
        "[Correlates the noise](methods.md#correlated-noise) over this many updates: at most "
        "N/B, and 1,024. 0 and 1 are plain DP-SGD",
        between(0, 1024),
    ),
    Setting("privacy.accountant", "pld", "`pld` or `rdp`", one_of("pld", "rdp")),
    Setting(
        "privacy.seed",
        None,
        "Replaces the secret, for repeatable research. The run is then not releasable",
        kind=int,
    ),
    Setting(
        "privacy.statistics_noise_multiplier",
        0.0,
        "σ for `model.feature_statistics` and the `task` settings. 0 gives each a [share of the "
        "budget](privacy.md#other-releases)",
        NOT_NEGATIVE,
        needs=(when.NOISE, when.STATISTICS),
    ),
    Setting(
        "privacy.tan_batch_size",
        0,
        "A [TAN trial](sweeps.md#tan-trials) at this batch size",
        NOT_NEGATIVE,
    ),
    Setting(
        "privacy.hide_size",
        None,
        "Plans with a [noisy count](privacy.md#hiding-the-size) in place of N, for 1% of the "
        "budget, and caps B at that count. Unset, it is on for private data",
        kind=bool,
    ),
    Setting(
        "privacy.round_noise",
        None,
        "[Rounds each noisy sum](privacy.md#the-argument), so that its last bits show nothing. "
        "Unset, it is on for private data",
        kind=bool,
    ),
    Setting(
        "privacy.release_scores",
        None,
        "Puts [noisy scores](privacy.md#scores-under-the-guarantee) of the held-out records in the "
        "release, at no cost to training. Unset, it is on for private data",
        kind=bool,
    ),
    Setting(
        "privacy.ledger",
        "",
        "The file of a [ledger](privacy.md#the-ledger), which adds up the runs that enter it. "
        "Empty is the one that this data last named; private data also has an automatic one. "
        "`none` enters neither",
        may_change=True,
    ),
    Setting(
        "privacy.total_epsilon",
        None,
        "The limit for a ledger that has none yet. Only `budget` changes one",
        POSITIVE,
        kind=float,
        may_change=True,
    ),
)
_STATEMENT = (
    Setting("statement.owner", "", "Who is responsible for the data", SHORT_TEXT, may_change=True),
    Setting("statement.dataset", "", "The data set's name", SHORT_TEXT, may_change=True),
    Setting("statement.purpose", "", "What the model is for", SHORT_TEXT, may_change=True),
    Setting(
        "statement.person",
        "",
        "What a group is, such as `patient`. Empty takes it from a column name such as "
        "`patient_id`",
        SHORT_TEXT,
        may_change=True,
    ),
)
_TRAINING = (
    Setting(
        "training.batch_size", 4096, "B, the expected size over all devices and hosts", POSITIVE
    ),
    Setting(
        "training.cap_batch_size",
        False,
        "Lowers B to N when there are fewer records, which is otherwise an error",
    ),
    Setting("training.steps", 1000, "Updates, up to 10⁸", between(0, 10**8)),
    Setting(
        "training.epochs",
        0.0,
        "Sets the steps instead, to the fewest whose expected batches add up to this × N. 0 is off",
        between(0, 10**8),
    ),
    Setting(
        "training.head_steps",
        0,
        "In this many first updates, [only the head](own-images.md#more-than-the-head) is trained",
        between(0, 10**8),
    ),
    Setting(
        "training.batch_schedule",
        "",
        "[Multiples of B from given updates](methods.md#schedules), such as `2000:8,4000:16`",
        SCHEDULE,
    ),
    Setting(
        "training.record_gradient",
        None,
        "[Your own way to make a record's gradient](methods.md#hooks), before it is clipped",
        (callable, "a function of gradient_at"),
        kind=object,
    ),
    Setting(
        "training.ema_decay",
        0.999,
        "Of the weight average; at update t it is at most (1+t)/(10+t). 0 releases the last "
        "weights",
        FRACTION,
    ),
    Setting(
        "training.precision",
        "float32",
        "Or `bfloat16` activations. Weights, norms, sums and noise stay float32",
        one_of("float32", "bfloat16"),
    ),
    Setting(
        "training.per_device_batch_size",
        0,
        "Records on a device in one step. 0 [chooses](memory.md)",
        NOT_NEGATIVE,
        may_change=True,
    ),
    Setting("training.remat", False, "Always rematerialises blocks", may_change=True),
    Setting(
        "training.views_per_chunk",
        0,
        "Takes a record's views this many at a time. 0 takes all, if they fit",
        NOT_NEGATIVE,
        may_change=True,
    ),
    Setting(
        "training.devices",
        0,
        "How many to use. 0 is all; on a CPU each core is one",
        NOT_NEGATIVE,
        may_change=True,
    ),
    Setting(
        "training.memory_limit_gb",
        0.0,
        "In GiB. 0 is whatever is free",
        NOT_NEGATIVE,
        may_change=True,
    ),
    Setting(
        "training.conv",
        "auto",
        "`winograd`, `patches`, `cudnn` or `xla`; see [performance](performance.md) and "
        "[GPUs](gpus.md)",
        one_of(*CONV_PATHS),
        may_change=True,
    ),
    Setting(
        "training.eval_every",
        100,
        "In updates; each evaluation also saves. 0 evaluates only at the end",
        NOT_NEGATIVE,
        may_change=True,
    ),
    Setting(
        "training.checkpoint_every", 100, "In updates. 0 is off", NOT_NEGATIVE, may_change=True
    ),
    Setting(
        "training.checkpoint_minutes",
        10.0,
        "The longest time between checkpoints. 0 is off",
        NOT_NEGATIVE,
        may_change=True,
    ),
    Setting(
        "training.keep_every",
        0,
        "In updates: [keeps a model](methods.md#during-a-run) in `models/<update>`. 0 is off",
        NOT_NEGATIVE,
        may_change=True,
    ),
)
_OPTIMIZER = (
    Setting(
        "optimizer.name",
        "sgd",
        "`sgd`, `adam`, `adamw`, `radam`, `yogi`, `rmsprop`, `adagrad` or `adadelta`, from Optax",
        one_of(*OPTIMIZERS),
        needs=(when.OUR_OPTIMIZER,),
    ),
    Setting(
        "optimizer.learning_rate",
        2.0,
        "For gradients of norm at most 1. With `privacy.mode=none` they are not scaled, so "
        "lower it",
        NOT_NEGATIVE,
        needs=(when.RATE,),
    ),
    Setting(
        "optimizer.head_learning_rate",
        0.0,
        "The constant rate during `training.head_steps`, after which the schedule starts. 0 is "
        "the usual rate",
        NOT_NEGATIVE,
        needs=(when.RATE,),
    ),
    Setting(
        "optimizer.max_noise_step",
        0.0,
        "Caps the rate at this × B/σ, so that it follows the budget and the data's size. 0 is off",
        NOT_NEGATIVE,
        needs=(when.RATE, when.NOISE),
    ),
    Setting(
        "optimizer.momentum", 0.0, "For `sgd` and `rmsprop`", FRACTION, needs=(when.OUR_OPTIMIZER,)
    ),
    Setting("optimizer.nesterov", False, "Needs momentum", needs=(when.OUR_OPTIMIZER,)),
    Setting(
        "optimizer.weight_decay",
        0.0,
        "Decoupled in `adamw`; the others add it to the gradient",
        NOT_NEGATIVE,
        needs=(when.OUR_OPTIMIZER,),
    ),
    Setting(
        "optimizer.schedule",
        "constant",
        "`constant`; `cosine` or `linear` to zero; or `step`, a tenth after half the updates "
        "and again after three quarters",
        one_of(*SCHEDULES),
        needs=(when.RATE,),
    ),
    Setting(
        "optimizer.warmup_steps",
        0,
        "Of a linear rise, before the schedule starts",
        NOT_NEGATIVE,
        needs=(when.RATE,),
    ),
    Setting(
        "optimizer.transform",
        None,
        "Any Optax transformation, or [a function that makes one](methods.md#your-own-optimiser), "
        "in place of `name` and its constants",
        (
            lambda value: callable(value) or is_transformation(value),
            "an Optax gradient transformation, or a function that returns one",
        ),
        kind=object,
    ),
)

SETTINGS = {
    each.name: each
    for each in (
        *_TOP,
        *_DATA,
        *_TASK,
        *_AUGMENT,
        *_MODEL,
        *_PRIVACY,
        *_STATEMENT,
        *_TRAINING,
        *_OPTIMIZER,
    )
}
MAY_CHANGE = tuple(name for name, each in SETTINGS.items() if each.may_change)
