"""What is known of English words. The lists are model-written, for everyday photos.

Commas part the entries, and `/` parts words of one meaning. Plurals, hyphens and spaces need no entry.
"""

FUNCTION_WORDS = """
a, an, the, this, that, these, those, some, any, all, both, each, every, either, neither, other, another, no,
not, of, on, in, at, to, by, for, from, with, into, onto, as, than, about, up, out, and, or, but, if, so,
because, while, then, there, here, it, its, they, them, their, he, him, his, she, her, i, we, you, your, my,
what, which, who, whom, whose, where, when, why, how, is, are, was, were, be, been, being, isn't, aren't, do,
does, did, has, have, had, could, would, should, will, may, might, also, too, very, just, please
"""

PLURAL_ONLY = "glasses, shorts, trunks, overalls, greens, blinds, woods"
"""Their singulars mean something else."""

PHOTO = "picture/photo/photograph/image/scene"

QUALITIES = {
    "color": """white, black, gray/grey, red, green, blue, yellow, brown, orange, pink, purple/violet, cyan,
        tan, beige, gold/golden, silver, blond/blonde, maroon, teal, khaki, cream colored, dark, colorful""",
    "size": "large/big, small/little/tiny, huge/giant/enormous, tall, short, long, wide, narrow, thick, thin",
    "material": """metal/metallic, wood/wooden, concrete/cement, plastic, rubber, leather, cloth/fabric,
        steel, aluminum/aluminium, ceramic, porcelain, wool/woolen, shiny, matte""",
    "shape": "round/circular, square, rectangular, triangular, oval",
    "other": """young, old/elderly, new, open/opened, closed/shut, empty, full, clean, dirty, wet, dry, happy,
        striped/stripe, checkered/checked, indoors/indoor, outdoors/outdoor, middle/center/centre, left,
        right, top, bottom""",
}

SOLIDS = {
    "size": "large/big, small/tiny",
    "color": "gray, red, blue, green, brown, purple, cyan, yellow",
    "material": "metal/metallic/shiny, rubber/matte",
    "shape": "cube/block, sphere/ball, cylinder",
}
"""CLEVR's words, in the order of a noun phrase. They are synonyms only where a step says which it filters."""

RELATIONS = "next/beside/alongside, near/nearby/close, below/under/beneath/underneath, above/over, atop"

REWORDINGS = {
    "front": "before",
    "top": "atop",
    "next": "near",
    "near": "next, by",
    "in": "inside",
    "inside": "in",
    "round": "oval",
    "caucasian": "white",
    "she": "her",
    "he": "him",
    "refrigerator": "freezer",
    "power line": "wire",
    "person": "who",
    "woman": "she, her",
    "girl": "she, her",
    "man": "he, him",
    "boy": "he, him",
}
"""What a question may say for a word, though a reply that says it need not mean that word."""

TOPICS = {
    "name": "name, called, kind, type",
    "type": "type, kind, species",
    "color": "color/colour",
    "material": "material, made, makes",
    "size": "size, how big, how large, how small",
    "height": "height, how tall",
    "length": "length, how long",
    "width": "width, how wide",
    "thickness": "thickness, how thick",
    "weight": "weight, how heavy",
    "depth": "depth, how deep",
    "age": "age, how old",
    "cleanliness": "cleanliness, how clean",
    "fatness": "how fat",
    "hardness": "hardness, how hard",
    "hposition": "side, part",
    "vposition": "part",
    "place": "place, location, where",
    "activity": "activity, doing",
    "sportactivity": "sport, doing",
    "pose": "pose, doing",
    "race": "race, ethnicity, ethnic group",
    "face expression": "expression",
    "count": "how many, number, count",
    "compare": "same, different, differ, common, equal, more, less, fewer, greater",
    "and": "and",
    "or": "or",
    "intersect": "and",
    "union": "or",
}
"""How a question asks about each."""

KINDS = {
    "person/people/human/individual/someone/somebody": """man, woman, child, adult, baby/infant,
        teenager/teen, player, athlete, skier, snowboarder, surfer, skateboarder/skater, cyclist/bicyclist,
        biker/motorcyclist, rider, jockey, driver, pilot, passenger, pedestrian, spectator, tourist, traveler,
        worker, chef, vendor, customer, shopper, student, teacher, doctor, soldier, farmer, cowboy, umpire,
        referee, coach, police officer/policeman/officer, firefighter/fireman, photographer, friend, parent,
        crowd, family""",
    "man/guy/gentleman": "businessman, father/dad, groom, husband",
    "woman/lady": "businesswoman, mother/mom, bride, wife",
    "child/children/kid": "boy, girl, toddler, son, daughter",
    "player": "batter, catcher, goalkeeper/goalie, tennis player, baseball player, soccer player",
    "animal/creature": """dog, cat, horse, sheep, cow, elephant, bear, zebra, giraffe, bird, goat, pig, deer,
        monkey, lion, tiger, rabbit/bunny, squirrel, donkey, camel, fish, antelope, rhino/rhinoceros""",
    "dog": "puppy/pup, poodle, terrier, retriever, labrador, bulldog, beagle, pug, husky, dachshund, collie",
    "cat/kitty/feline": "kitten, tabby",
    "horse": "pony, foal, stallion, mare",
    "sheep": "lamb, ram, ewe",
    "cow/cattle": "bull, ox/oxen, calf/calves",
    "bear": "polar bear, grizzly/grizzly bear, panda/panda bear",
    "bird": """duck, goose/geese, swan, pigeon, seagull/gull, parrot, owl, eagle, hawk, crow, sparrow,
        pelican, heron, flamingo, ostrich, penguin, peacock, hen, rooster, hummingbird""",
    "vehicle": "car, bus, truck, train, motorcycle, bicycle, aircraft, watercraft, tractor, cart, trailer",
    "car/automobile": "taxi/cab/taxi cab, sedan, suv, van, minivan, jeep, limousine/limo, police car",
    "bus": "school bus, minibus, double decker/double decker bus",
    "truck/lorry": "pickup/pickup truck, fire truck/fire engine, food truck, tow truck",
    "train": "locomotive, tram/streetcar, train car, train engine",
    "motorcycle/motorbike": "scooter, moped, dirt bike",
    "bicycle/bike": "mountain bike",
    "aircraft": "airplane, helicopter",
    "airplane/plane/aeroplane": "jet/jet plane, airliner/jetliner, biplane, seaplane",
    "watercraft": "boat",
    "boat": "ship, sailboat, canoe, kayak, yacht, ferry, rowboat, motorboat, speedboat",
    "furniture": """chair, couch, table, bed, desk, shelf/shelves, cabinet, cupboard, dresser, nightstand,
        bookcase/bookshelf/bookshelves, drawer, closet, wardrobe, ottoman, bench, entertainment center""",
    "chair": "armchair, office chair, high chair, recliner, stool",
    "couch/sofa/settee": "loveseat, futon",
    "table": "dining table/dinner table/dining room table/kitchen table, coffee table, side table/end table",
    "bed": "bunk bed",
    "device": """phone, computer, television, keyboard, mouse/mice/computer mouse, camera, speaker, printer,
        remote control/remote, controller, screen, headphones, tablet, microphone, router,
        hair drier/hair dryer/blow dryer""",
    "phone/telephone": "cell phone/mobile phone/cellular phone/smartphone/iphone",
    "computer": "laptop/laptop computer/notebook computer/macbook, desktop computer",
    "television/tv/television set/tv set/tv screen/television screen": "monitor/computer monitor",
    "controller": "wii controller/wii remote, game controller",
    "appliance": """refrigerator/fridge, oven, microwave/microwave oven, toaster, dishwasher, blender,
        coffee maker/coffee machine, washing machine""",
    "oven": "stove/stove top, toaster oven",
    "clothing/clothes/garment": """shirt, pants, shorts, jacket, coat, dress, skirt, sweater, sweatshirt,
        suit, vest, hat, glove, sock, scarf/scarves, uniform, wetsuit, swimsuit/bathing suit, robe, apron,
        tie/necktie/bow tie""",
    "shirt": "t-shirt/tee shirt, blouse, polo shirt, dress shirt, jersey, tank top",
    "pants/trousers": "jeans, snow pants",
    "hat": "cap, baseball cap, cowboy hat, beanie",
    "glove": "baseball glove/mitt/baseball mitt",
    "footwear": "shoe, boot, sandal",
    "shoe": "sneaker, tennis shoe",
    "bag": "backpack/rucksack/knapsack, handbag/purse, suitcase/luggage/baggage, shopping bag, trash bag",
    "suitcase": "briefcase",
    "food": "fruit, vegetable, meat, dessert, baked good, fast food, cheese, rice, pasta, salad, soup, egg",
    "fruit": """apple, banana, orange, lemon, lime, grape, strawberry, berry, pear, peach, pineapple,
        watermelon""",
    "vegetable/veggie": """broccoli, carrot, lettuce, tomato, onion, potato, pepper, cucumber, spinach, bean,
        corn, celery, cabbage, cauliflower""",
    "meat": "chicken, beef, bacon, ham, sausage, steak, pepperoni, pork",
    "dessert": "cake, donut/doughnut, cookie, pie, ice cream, brownie",
    "baked good": "bread, cake, donut, cookie, muffin, pastry, bun, bagel",
    "cake": "cupcake, cheesecake",
    "fast food": "pizza, hot dog, sandwich, fries/french fries",
    "sandwich": "burger/hamburger, cheeseburger",
    "drink/beverage": "wine, beer, coffee, tea, juice, milk, soda",
    "utensil/cooking utensil": "fork, knife, spoon, spatula, pan, pot, cutting board",
    "container": "bottle, cup, bowl, jar, box, basket, vase, bucket, glass",
    "cup": "mug/coffee mug, teacup, coffee cup",
    "glass": "wine glass/wine glasses/goblet/champagne glass/champagne glasses",
    "toy": """teddy bear/teddy/stuffed bear/toy bear/plush bear, stuffed animal, doll, kite,
        frisbee/flying disc""",
    "ball": "sports ball",
    "sports ball": "tennis ball, soccer ball, beach ball, golf ball",
    "bat": "baseball bat",
    "racket/racquet": "tennis racket/tennis racquet",
    "plant": "potted plant/houseplant, bush/shrub, flower, tree",
    "tree": "palm tree/palm, pine tree/pine",
    "sign": "stop sign, street sign, traffic sign",
    "light": "traffic light/traffic signal/stop light, street light/street lamp",
    "cone": "traffic cone",
    "umbrella": "parasol",
    "book": "novel, textbook, paperback",
    "clock": "alarm clock, clock tower/clock face",
    "building": "house, church, tower, barn, skyscraper, station, store/shop, restaurant",
    "room": "kitchen, bathroom/restroom, bedroom, living room, dining room, office",
}
"""A thing, and the kinds of it."""

SHORT_NAMES = "table, ball, bat, glove, racket, plant, phone, cone, controller"
"""Alone, each is taken to mention its kinds, as `table` mentions a dining table."""

OTHER_THINGS = """
fire hydrant/hydrant, parking meter, skis, snowboard, skateboard, surfboard, toothbrush, scissors, sink,
toilet/toilet bowl/toilet seat, trash can/garbage can/trash bin/garbage bin/waste basket, faucet/tap,
countertop/counter, sidewalk/pavement, road/street, dock/pier, paddle/oar, life jacket/life vest, rug/carpet,
comforter/quilt, pillow/cushion, curtain/drape, pepper shaker/pepper grinder, glasses/eyeglasses/spectacles,
sunglasses, leaf/leaves, rock/stone, ocean/sea, bathtub/tub, stairs/staircase, foot/feet, tooth/teeth, wall,
floor, ceiling, window, door, fence, pole, grass, sky, cloud, water, snow, field, beach, mountain, hill,
plate, tray, napkin, towel, blanket, lamp, mirror, helmet, hair, flag, paper, lid, rack, pen, enclosure, lane,
slope, resort, track, platform, terminal, runway, trail, case, holder, cutter, sauce, dough, shape, pattern,
print, design, logo, statue, figurine, costume, court, game, area, location, can,
pizza/pizza slice, bus stop, train track, tv stand, mouse pad, toilet paper, ski pole, ski lift, ski boot,
ski goggles, ski gear, ski suit, ski jacket, flower bed, truck bed, river bed, cable car, sea lion, corn dog,
dog park, skate park, car park, cake stand, fruit stand, bed sheet, table cloth, power line, pot holder
"""
"""Among them are compounds that are not what one of their words is alone."""

ALSO_ADJECTIVES = "orange, remote, light, glass, baby, adult, family, passenger, stone, paper, toy"
"""Things whose names often describe the next word."""
