"""The lessons' “Predict first” questions. They are kept out of the notebooks, whose code would show their answers."""

from pkm_explore.course.explorations import Prediction

# Lesson 1
WHERE_KEYS_GO = Prediction(
    "The keys start evenly spread, so each is the best match for a twelfth of the circle. After training, where "
    "does the best slot change most often?",
    ["On the half with the waves", "On the flat half", "Evenly, as before: only values learn"],
    "On the half with the waves",
    "Keys get gradients as values do. One slot can serve a long flat stretch, but each crest and trough needs its "
    "own. So a memory learns where to put its slots, as well as what to put in them.",
)
SLOTS_NEEDED = Prediction(
    "The block has 256 slots. How many must each token read, to bring the error below 20%?",
    ["1 or 2", "About 30", "About 130", "Nearly all"],
    "About 30",
    "For any one token, most keys do not match, and their weights are near zero. Move the second slider to choose "
    "another token. Different slots are heavy then, but there are still only a few of them.",
)
WORK_SAVED = Prediction(
    "A memory has a million slots, and its keys are as wide as its values. How much work is saved by reading only "
    "the best 32?",
    ["About 99.997%", "About 99%", "About half", "Almost none"],
    "About half",
    "Reading the values becomes almost free. But to know which 32 slots are best, every key must still be scored.",
)

# Lesson 2
PAIRS_THAT_CAN_WIN = Prediction(
    "With k = 32 there are 32 × 32 = 1,024 candidates. How many of them can ever be among the best 32?",
    ["Exactly 32", "About 120", "About half", "All 1,024"],
    "About 120",
    "Only 119 pairs have r·r′ ≤ 32. They are the shaded cells. Which 32 of them win depends on the query. Move the "
    "query's slider: the winners, which are dark, never leave the shaded region.",
)
QUEUE_LENGTH = Prediction(
    "Ten winners have been taken from a large table. What is the most that can be waiting in the queue?",
    ["11 pairs", "20 pairs", "55 pairs", "90 pairs"],
    "11 pairs",
    "The queue starts with one pair. Each step takes one out and puts at most two in. It is usually shorter than "
    "that: it holds one pair for each row that has been reached.",
)
SECOND_BEST = Prediction(
    "With product keys, the best slot is in row 3 and column 5. Where can the second best be?",
    ["Anywhere", "Next to it on the grid", "In row 3 or in column 5", "Anywhere except row 3 and column 5"],
    "In row 3 or in column 5",
    "Take a slot (i, j) in another row and another column. Row 3 is the best row, so (3, j) beats it. The best "
    "slot beats it too, so it cannot be second. Being next to the best slot on the grid means nothing, because "
    "the sub-keys are stored in no particular order.",
)

# Lesson 3
JUMPS = Prediction(
    "The input turns once round a circle. As k grows from 2 to 24, what happens to the jumps of hard top-k?",
    ["They get fewer and smaller", "They get more frequent, but smaller", "They get more frequent and larger"],
    "They get more frequent, but smaller",
    "Further down the ranking the scores lie closer together, so the last winner is overtaken more often. But the "
    "size of a jump is in proportion to that winner's weight. It is the smallest of k weights, so at most 1/k.",
)
DRIFT = Prediction(
    "A row is read at step 1, and never again. Adam has its usual momentum of 0.9. Where is the row at step 40?",
    ["Where step 1 left it", "About 10% further on", "Several times as far on", "Back where it began"],
    "Several times as far on",
    "Adam steps along a moving mean of past gradients, which takes many steps to fade. Take the momentum down to "
    "0, and the drift stops.",
)

# Lesson 4
SLOTS_READ = Prediction(
    "Before training, most of the 1,024 slots are read. More slots would hold more facts, and so lower the "
    "loss. How many are read after 300 steps?",
    ["Nearly all", "About half", "Fewer than one in ten"],
    "Fewer than one in ten",
    "Only the slots that were read get a gradient, so nothing draws the queries towards the others. Watch the left "
    "panel as you leave step 0. A single step makes the queries alike, and so they find the same slots.",
)
CORRELATED_HALVES = Prediction(
    "There is no offset, and every row and every column is read equally often. But the two halves are strongly "
    "correlated, and about half of the slots are dead. What does BatchNorm do about it?",
    ["It revives nearly all of them", "It revives many of them", "Next to nothing"],
    "Next to nothing",
    "Each coordinate has mean 0 and variance 1 already, so BatchNorm changes nothing. The two halves still point "
    "the same way, so row i comes with a column near i, and only slots near the diagonal are read. Try sphering. "
    "Then set the correlation to 0, raise the offset, and try both cures again.",
)

# Lesson 5
NOISE = Prediction(
    "Without noise, five of the six recall nearly every fact. Which recalls most when the noise is 0.4 times as "
    "large as the inputs?",
    ["The wide feed-forward block", "Product keys", "The cache"],
    "The cache",
    "In the cache, the stored state nearest to a noisy input is usually still the right one. The other blocks were "
    "trained only on 2,048 exact inputs, and nothing told them what to do with slightly different ones.",
)
SHRINKING_BAR = Prediction(
    "A team runs more and more seeds. Which of its bars shrinks towards zero?",
    ["The standard deviation", "The standard error", "Both"],
    "The standard error",
    "The standard deviation says how much a single run varies. More runs measure it better, but do not shrink it. "
    "The standard error says how much the mean of the runs varies, and that does shrink. Note too that one team "
    "always “wins”, although both train the same model.",
)

# Lesson 7
NEIGHBOURS_KEPT = Prediction(
    "Take a slot's ten most similar values. On average, how many are also among its ten nearest on the map?",
    ["Nearly all", "About half", "One or two at most"],
    "One or two at most",
    "A group of very similar slots stays together. But for many other slots, the most similar values are scattered "
    "all over the map. The next figure gives the average.",
)


def silent_slot(silenced: float, trained: float) -> Prediction:
    """The answer is worked out from the two probabilities."""
    choices = ["It falls almost to nothing", "It falls, but a good part remains", "It does not fall"]
    return Prediction(
        "At factor 0 our slot is silent. What happens to the probability of the ten tokens that it promotes?",
        choices,
        choices[0 if silenced < trained / 10 else 1 if silenced < trained else 2],
        f"It goes from {trained:.1%} to {silenced:.1%}. What remains is the work of the token's other slots, and of "
        "the rest of the model.",
    )


# Lesson 8
SHARED_INDEX = Prediction(
    "The head stays 16 wide while the states grow from 16 to 256. What happens to the recall of the shared index?",
    ["It falls towards that of random probing", "Nothing: the scores are the same", "It rises"],
    "It falls towards that of random probing",
    "The scores are the same, but the lists are not. In a wide state, most directions make no difference to this "
    "head, and it is mostly those directions that decide which list a state goes into.",
)
FLAT_HEAD = Prediction(
    "At sharpness 1, k = 1 is enough. At sharpness 0.1, how many of the 2,400 states bring the error under 10%?",
    ["16 are still enough", "About 256", "More than 1,000"],
    "More than 1,000",
    "The weight is now spread over very many states. Each counts for little, but together they outweigh the best.",
)

# Lesson 9
EXACT_COPY = Prediction(
    "For which numbers of heads can an optimised layer copy any standard layer exactly, on the same input?",
    ["For any number: two linear maps in a row are one", "Only for one head", "For none"],
    "Only for one head",
    "With a single head, the slice is the whole input, so nothing is lost. With more heads, a standard head can "
    "still read any entry of the input, but an optimised head can read only its own slice.",
)

# Lesson 10
ALSO_LOST = Prediction(
    "We silence the four slots that were found for Kenya's capital. What else does the model lose?",
    ["Nothing else", "Kenya's currency", "Peru's capital", "Both of those"],
    "Kenya's currency",
    "The slots are read at the word “Kenya”, and they are the same slots whatever the question. So they hold "
    "everything that was written about Kenya. Peru reads other slots.",
)

# Lesson 11
COLLISIONS = Prediction(
    "One head hashes 2,000 different bigrams into a table of about 2,000 slots. How many get a slot to themselves?",
    ["Nearly all", "About two thirds", "About a third"],
    "About a third",
    "A hash does not look for a free slot. Each of the other 1,999 bigrams has one chance in 2,000 of landing on "
    "yours, and the chance that all of them miss is 37%. Now add more heads.",
)
