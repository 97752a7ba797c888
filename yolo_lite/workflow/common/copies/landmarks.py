"""Finding pictures that may be copies of each other, and roughly how one lies on the other.

A picture's landmarks are its centre, which flips and turns leave in place, and its strongest blobs, which a crop
carries along. Around each, the picture is sampled on rings. A turn shifts the samples along their ring and a flip
reverses them, so the rings' Fourier magnitudes stay as they are and can be searched for, and the phases tell the turn.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .alignment import blur, detail, overlap

SIDE = 48  # of the thumbnails
BLOBS = 4
RINGS, ANGLES, HARMONICS = 8, 32, 12
CENTRE_RADIUS, BLOB_RADIUS = 0.8, 0.5  # in half sides
NEIGHBOURS = 4  # of each landmark, whose rings are then compared in full
ROUGH_OVERLAP = 0.7  # below this, two landmarks do not put one picture on the other, whatever its zoom
CELL, PROBES = 2048, 3  # a search looks at about PROBES * CELL landmarks, however many there are
BLOCK = 128  # pictures at a time, to stay within the processor's cache


@dataclass(frozen=True)
class Landmarks:
    places: Tensor  # (N, L, 2): x, y from -1 to 1
    spectra: Tensor  # complex (N, L, RINGS, HARMONICS), of unit energy


def find_landmarks(thumbnails: Tensor) -> tuple[Landmarks, Landmarks]:
    """The centres and the blobs of uint8 thumbnails (N, SIDE, SIDE)."""
    centres, blobs, places = [], [], []
    for block in thumbnails.split(BLOCK):
        grey = block.float()
        maps = detail(grey, fine=1.0, coarse=3.0)
        places.append(_blob_places(grey))
        centres.append(_ring_spectra(maps, torch.zeros(len(block), 1, 2), CENTRE_RADIUS))
        blobs.append(_ring_spectra(maps, places[-1], BLOB_RADIUS))
    middle = torch.zeros(len(thumbnails), 1, 2)
    return Landmarks(middle, torch.cat(centres)), Landmarks(torch.cat(places), torch.cat(blobs))


def best_matches(landmarks: Landmarks, limits: Tensor, likeness: float, keep: int) -> tuple[Tensor, Tensor]:
    """For each picture i, the `keep` landmarks of pictures before `limits[i]` that are most like one of its own.

    Returns those whose rings correlate above `likeness`: pairs (P, 2) of i and the other picture, and warps (P, 3, 3).
    """
    count, each = landmarks.places.shape[:2]
    spectra, places = landmarks.spectra.flatten(0, 1), landmarks.places.flatten(0, 1)
    neighbours = _neighbours(_invariants(spectra), (limits * each).repeat_interleave(each)).view(count, -1)
    own = torch.arange(count * each).repeat_interleave(NEIGHBOURS).view(count, -1)  # (N, L * NEIGHBOURS) both
    pairs, warps = [], []
    for mine, theirs in zip(own.split(BLOCK), neighbours.split(BLOCK)):
        score, turn, flipped = _best_turn(spectra[mine], spectra[theirs])
        warp = _warps(places[mine], places[theirs], turn, flipped)
        score = score.masked_fill((theirs < 0) | (overlap(warp) < ROUGH_OVERLAP), -1)
        chosen = torch.zeros_like(flipped).scatter(1, score.topk(keep).indices, True) & (score > likeness)
        pairs.append(torch.stack([mine[chosen], theirs[chosen]], 1) // each)
        warps.append(warp[chosen])
    return torch.cat(pairs), torch.cat(warps)


def _blob_places(grey: Tensor) -> Tensor:
    """The strongest light or dark blobs away from the edge: (B, SIDE, SIDE) -> (B, BLOBS, 2)."""
    margin = SIDE // 6
    strength = (blur(grey, 1.5) - blur(grey, 3.0)).abs()[:, margin:-margin, margin:-margin]
    side = strength.shape[-1]
    rows = torch.maximum(torch.maximum(strength[:, :-2], strength[:, 2:]), strength[:, 1:-1])
    around = torch.maximum(torch.maximum(rows[..., :-2], rows[..., 2:]), rows[..., 1:-1])
    peaks = F.pad(around * (strength[:, 1:-1, 1:-1] == around), (1, 1, 1, 1), value=-1)
    index = peaks.flatten(1).topk(BLOBS).indices
    flat = strength.flatten(1)

    def between_pixels(step: int) -> Tensor:  # the top of the parabola through a peak and its two neighbours
        before, peak, after = (flat.gather(1, index + offset) for offset in (-step, 0, step))
        return ((after - before) / (4 * peak - 2 * before - 2 * after).clamp(min=1e-6)).clamp(-0.5, 0.5)

    pixels = torch.stack([index % side + between_pixels(1), index // side + between_pixels(side)], -1)
    return (pixels + margin + 0.5) * 2 / SIDE - 1


def _ring_spectra(maps: Tensor, places: Tensor, radius: float) -> Tensor:
    """(B, SIDE, SIDE) sampled on rings around places (B, L, 2) -> complex (B, L, RINGS, HARMONICS)."""
    radii = torch.linspace(radius / RINGS, radius, RINGS)[:, None]
    angles = torch.arange(ANGLES) * 2 * math.pi / ANGLES
    rings = torch.stack([radii * angles.cos(), radii * angles.sin()], -1).view(-1, 2)
    samples = F.grid_sample(maps[:, None], places[:, :, None] + rings, align_corners=False)
    samples = samples.view(len(maps), -1, RINGS, ANGLES) * radii.sqrt()  # an outer ring stands for more pixels
    spectra = torch.fft.rfft(samples)[..., :HARMONICS]
    spectra[..., 0] *= math.sqrt(0.5)  # every other harmonic stands for its negative too
    return torch.view_as_complex(F.normalize(torch.view_as_real(spectra).flatten(2), dim=2).view(*spectra.shape, 2))


def _invariants(spectra: Tensor) -> Tensor:
    """Unit vectors that no turn or flip changes: (M, RINGS, HARMONICS) -> (M, D)."""
    parts = torch.view_as_real(spectra[..., :8])
    real, imaginary = parts[..., 0], parts[..., 1]
    magnitudes = (real**2 + imaginary**2).sqrt()
    # Magnitudes lose how each ring lies against the next but one. The cosine of their phase difference restores it.
    products = real[:, 2:] * real[:, :-2] + imaginary[:, 2:] * imaginary[:, :-2]
    products = products / (magnitudes[:, 2:] * magnitudes[:, :-2] + 1e-12).sqrt()
    vectors = torch.cat([magnitudes, products / 2], 1).flatten(1)
    return F.normalize(vectors - vectors.mean(0), dim=1)


def _neighbours(vectors: Tensor, limits: Tensor) -> Tensor:
    """For each vector i of (M, D), the nearest of those before `limits[i]`: (M, NEIGHBOURS), -1 if there are too few.

    Comparing all with all would take quadratic time. So the vectors are dealt into cells, each to the nearest of some
    evenly picked ones, and a vector looks only in the few cells that are nearest to it.
    """
    known = int(limits.max())
    centres = vectors[: max(known, 1) : CELL]
    probes = min(PROBES, len(centres))
    cells = torch.cat([(block @ centres.T).topk(probes).indices for block in vectors.split(CELL)])  # (M, probes)
    scores = torch.full((len(vectors), probes, NEIGHBOURS), -math.inf)
    found = torch.full_like(scores, -1, dtype=torch.int64)
    for cell in range(len(centres)):
        members = (cells[:known, 0] == cell).nonzero()[:, 0]
        most, others = min(NEIGHBOURS, len(members)), vectors[members].T
        for visits in ((cells == cell) & (limits > 0)[:, None]).nonzero().split(4 * BLOCK):
            rows, probe = visits.T
            similarity = (vectors[rows] @ others).masked_fill_(members >= limits[rows, None], -math.inf)
            scores[rows, probe, :most], nearest = similarity.topk(most)
            found[rows, probe, :most] = members[nearest]
    scores, best = scores.flatten(1).topk(NEIGHBOURS)
    return found.flatten(1).gather(1, best).masked_fill(scores.isinf(), -1)


def _best_turn(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The highest correlation of ring spectra (..., RINGS, HARMONICS), its turn in radians, and whether it flips."""
    steps = 72  # every 5 degrees
    cross = torch.stack([(first.conj() * second).sum(-2), (first * second).sum(-2)], -2)  # (..., 2, HARMONICS)
    phases = torch.arange(HARMONICS)[:, None] * torch.arange(steps) * 2 * math.pi / steps
    score, best = (cross.real @ phases.cos() - cross.imag @ phases.sin()).flatten(-2).max(-1)
    return score, best % steps * 2 * math.pi / steps, best >= steps


def _warps(start: Tensor, end: Tensor, turn: Tensor, flipped: Tensor) -> Tensor:
    """The warps (..., 3, 3) that flip top to bottom, turn, and take the places `start` (..., 2) to `end`."""
    cos, sin, sign = turn.cos(), turn.sin(), 1 - 2 * flipped.float()
    warps = torch.eye(3).repeat(*turn.shape, 1, 1)
    warps[..., :2, :2] = torch.stack([cos, -sin * sign, sin, cos * sign], -1).unflatten(-1, (2, 2))
    warps[..., :2, 2] = end - (warps[..., :2, :2] * start[..., None, :]).sum(-1)
    return warps
